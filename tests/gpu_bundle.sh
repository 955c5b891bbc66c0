#!/usr/bin/env bash
# Packs the GPU bundle, and rehearses the stages that no other test repeats on the simulator. Arguments go to make.
set -uo pipefail
cd "$(dirname "$0")/.." || exit 1
# shellcheck source=tests/support/shell.sh
source tests/support/shell.sh

export FTRAIN_CUDA_LIB=$PWD/build/libftrain-cuda-sim.so
make=(make --no-print-directory --silent "$@")

rehearse() {
    "$scratch/ftrain-gpu/run.sh" --small --out "$scratch/out put" "$@" || { cat "$scratch/out put/gpu-report.txt" && false; }
}

reports() {
    grep -E "$1" "$scratch/out put/gpu-report.txt"
}

# pretend_memory MIB: an nvidia-smi on which 500 MiB are in use at the first look, and that much more at the others.
pretend_memory() {
    local folder
    folder=$(mktemp -dp "$scratch")
    cat >"$folder/nvidia-smi" <<END
#!/bin/sh
case \$1 in
*=name) echo NVIDIA A100-SXM4-40GB ;;
*=memory.total) echo 40960 ;;
*=memory.used) mkdir "$folder/seen" 2>/dev/null && echo 500 || echo $((500 + $1)) ;;
esac
END
    chmod +x "$folder/nvidia-smi"
    PATH=$folder:$PATH
}

it_is_packed() {
    "${make[@]}" gpu-bundle build/libftrain-cuda-sim.so
    tar -C "$scratch" -xf build/ftrain-gpu.tar.xz
}

the_jobs_leave_a_grid_a_trace_and_their_figures() {
    pretend_memory 700
    rehearse jobs
    test -s "$scratch/out put/fashion.png" -a -s "$scratch/out put/celeba_trace.json"
    test -s "$scratch/out put/lora_trace.json"
    reports "^==== lora: ok"
    reports "of the 312 that are the peak of a100"
    reports "an allowance of 2816 MiB"
    reports "real: 700 MiB"
}

a_stale_library_folder_skips_nothing_and_the_report_grows() {
    LD_LIBRARY_PATH=$scratch/gone rehearse collectives
    reports "^==== collectives: ok"
    reports "^==== fashion: ok"
}

a_machine_without_nccl_skips_its_stages() {
    SIM_NO_NCCL=1 rehearse ranks
    reports "^==== ranks: skipped: several GPUs need NCCL"
}

memory_beyond_the_allowance_is_a_failure() {
    pretend_memory 3000
    rehearse celeba && return 1
    reports "^FAILED its memory"
}

run_tests it_is_packed the_jobs_leave_a_grid_a_trace_and_their_figures \
    a_stale_library_folder_skips_nothing_and_the_report_grows a_machine_without_nccl_skips_its_stages \
    memory_beyond_the_allowance_is_a_failure
