#!/usr/bin/env bash
# Trains under Slurm in as many jobs as it takes. Five minutes before its time is up a job saves, and requeues itself.
#
#     sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --time=4:00:00 scripts/train.sbatch a.yaml [overrides]
#
# FTRAIN names the binary: by default build/ftrain, or else the installed one. A run that fails, or that is stopped in
# another way, such as a STOP file, is not requeued.
#SBATCH --job-name=ftrain
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

srun --kill-on-bad-exit "${FTRAIN:-$(command -v build/ftrain || echo ftrain)}" train "$@" &
tasks=$!
out_of_time=false
trap 'out_of_time=true; interrupted=true; kill -USR1 "$tasks"' USR1

# A signal ends the wait, but not the tasks.
interrupted=true
while $interrupted; do
    interrupted=false
    wait "$tasks"
    status=$?
done

if ((status == 75)) && $out_of_time; then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
