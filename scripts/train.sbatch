#!/usr/bin/env bash
# Trains under Slurm in as many jobs as it takes. Five minutes before its time is up a job saves, and requeues itself.
#
#     sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --time=4:00:00 scripts/train.sbatch a.yaml [overrides]
#
# FTRAIN names the binary: by default build/ftrain, or else the installed one. A run that fails, or that is stopped in
# another way, such as a STOP file, is not requeued. Slurm itself requeues a job that it pre-empts.
#SBATCH --job-name=ftrain
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

tasks=
out_of_time=false
ended_by_slurm=false
trap 'out_of_time=true; interrupted=true; [[ -z $tasks ]] || kill -USR1 "$tasks"' USR1
# After scancel, pre-emption or the time limit, the tasks are saving. The job's end would cut that short.
trap 'ended_by_slurm=true; interrupted=true' TERM

srun --kill-on-bad-exit "${FTRAIN:-$(command -v build/ftrain || echo ftrain)}" train "$@" &
tasks=$!

# A signal ends the wait, but not the tasks.
interrupted=true
while $interrupted; do
    interrupted=false
    wait "$tasks"
    status=$?
done

# When the first task exits 75, srun kills those that are slower to leave, and reports that signal: 137 or 143. With 138
# the warning came before ftrain could listen.
if $out_of_time && ! $ended_by_slurm && [[ $status =~ ^(75|137|138|143)$ ]]; then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
