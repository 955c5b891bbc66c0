#!/usr/bin/env bash
# Checks ftrain on this machine's GPU. It carries on after a failure, and then exits 1.
#
#     run.sh [--out FOLDER] [--report FILE] [--minutes N] [--small] [GROUP|STAGE...]
#
# It leaves gpu-report.txt, a grid and traces in the folder of --out, where each call adds to the report; or else
# beside the file of --report, or in the working folder.
# Everything ends within 25 minutes, and any choice of stages within 9, unless --minutes says otherwise.
# --small takes tiny sizes, for a rehearsal on the simulator that FTRAIN_CUDA_LIB names.
# PYTHON names a Python whose pip packages have NVIDIA's libraries or PyTorch. HARDWARE is as for ftrain plan.
set -uo pipefail

here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/gpu_bundle/checks.sh
source "$here/checks.sh"
# shellcheck source=scripts/gpu_bundle/ranks.sh
source "$here/ranks.sh"
# shellcheck source=scripts/gpu_bundle/jobs.sh
source "$here/jobs.sh"

# Each line has a group, a share of the time, and stages that run side by side. Those that measure have the GPU to
# themselves. Time that a line leaves goes to those after it, so the ones that are sure to be short come first.
readonly schedule=(
    "jobs 3 fashion"
    "jobs 3 celeba"
    "jobs 6 lora"
    "kernels 2 collectives"
    "kernels 4 doctor"
    "checks 7 ops recorded flux training repeat sanitizer ranks"
    "speed 7 speed"
)

# pip's packages, then conda's, then a toolkit's. Each has a lib or lib64, and may have a bin.
nvidia_roots() {
    "$python" -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null |
        while read -r packages; do printf '%s\n' "$packages"/*; done
    [[ -z ${CONDA_PREFIX:-} ]] || printf '%s\n' "$CONDA_PREFIX"/targets/* "$CONDA_PREFIX"
    printf '%s\n' "${CUDA_HOME:-/usr/local/cuda}" /usr/local/nvidia
}

set_up() {
    export python=${PYTHON:-python3} their_libraries=${LD_LIBRARY_PATH:-} FTRAIN=$here/bin/ftrain
    # The stages work in folders of their own. A virtual environment's Python must stay a link.
    [[ $python != */* ]] || python=$(realpath --no-symlinks "$python")
    [[ ! -f ${HARDWARE:-} ]] || HARDWARE=$(realpath "$HARDWARE")
    export our_libraries=$here/lib${their_libraries:+:$their_libraries}
    local root folder
    while read -r root; do
        for folder in "$root"/lib{64,}; do
            ! compgen -G "$folder/lib[cn][uvc]*.so.*" >/dev/null || our_libraries+=:$folder
        done
        [[ ! -d $root/bin ]] || PATH+=:$root/bin
    done < <(nvidia_roots)
    work=$(mktemp -d) || exit 1
    export work TMPDIR=$work
    trap 'rm -rf "$work"' EXIT
    trap 'jobs -p | xargs -r kill; wait; exit 130' INT TERM
}

# start STAGE SECONDS: in a process of its own, so that it can be ended with all that it has started.
start() {
    mkdir "$work/$1"
    (
        timeout --kill-after=3 "$2" "$here/run.sh" --inside "$1" >"$work/$1.log" 2>&1 </dev/null &
        trap 'kill $!' TERM
        local began=$SECONDS
        wait $!
        echo "$? $((SECONDS - began))" >"$work/$1.status"
    ) &
}

conclude() {
    local status=124 seconds=0 verdict
    [[ ! -e $work/$1.status ]] || read -r status seconds <"$work/$1.status"
    case $status in
    0) verdict=ok ;;
    "$SKIPPED") verdict="skipped: $(tail -n 1 "$work/$1.log")" ;;
    124 | 137) verdict="FAILED: out of time" ;;
    *) verdict=FAILED ;;
    esac
    printf '%-12s %4d s  %s\n' "$1" "$seconds" "$verdict" | tee -a "$work/summary"
    { printf '\n==== %s: %s\n\n' "$1" "$verdict" && cat "$work/$1.log" 2>/dev/null; } >>"$report"
}

# Prints the schedule's lines with only the stages that are wanted, and without the group.
chosen_lines() {
    local line group share stages stage chosen
    for line in "${schedule[@]}"; do
        read -r group share stages <<<"$line"
        chosen=
        for stage in $stages; do
            [[ -n $wanted && " $wanted " != *" $stage "* && " $wanted " != *" $group "* ]] || chosen+=" $stage"
        done
        [[ -z $chosen ]] || echo "$share$chosen"
    done
}

run_schedule() {
    local lines line shares=0 share stages stage limit
    mapfile -t lines < <(chosen_lines)
    for line in "${lines[@]}"; do
        ((shares += ${line%% *}))
    done
    for line in "${lines[@]}"; do
        read -r share stages <<<"$line"
        limit=$(((minutes * 60 - 10 - SECONDS) * share / shares)) shares=$((shares - share))
        for stage in $stages; do
            ((limit <= 0)) || start "$stage" "$limit"
        done
        wait
        for stage in $stages; do
            conclude "$stage"
        done
    done
}

usage() {
    sed -n '2,/^set /s/^# \{0,1\}//p' "$0"
    printf '\nGroups and their stages:\n'
    printf '%s\n' "${schedule[@]}" | awk '$1 != group { printf "%s    %-9s", group ? "\n" : "", group = $1 }
                                          { for (i = 3; i <= NF; i++) printf " %s", $i } END { print "" }'
}

if [[ ${1:-} == --inside ]]; then
    run_stage "$2"
    exit
fi

report='' minutes='' wanted=''
export small='' out=''
while (($#)); do
    if [[ $1 == --out && -n ${2:-} ]]; then
        out=$2 && shift
    elif [[ $1 == --report && -n ${2:-} ]]; then
        report=$2 && shift
    elif [[ $1 == --minutes && ${2:-} =~ ^[1-9][0-9]*$ ]]; then
        minutes=$2 && shift
    elif [[ $1 == --small ]]; then
        small=yes
    elif [[ $1 =~ ^[a-z]+$ && " ${schedule[*]} " == *" $1 "* ]]; then
        wanted+=" $1"
    elif [[ $1 == --help ]]; then
        usage && exit 0
    else
        { printf 'run.sh: cannot use the argument %s\n\n' "$1" && usage; } >&2
        exit 2
    fi
    shift
done

[[ -n $minutes ]] || minutes=$((${#wanted} ? 9 : 25))
report=${report:-${out:-.}/gpu-report.txt}
if [[ -n $out ]]; then mkdir -p -- "$out"; else : >"$report"; fi || exit 2
out=$(realpath -- "${out:-$(dirname -- "$report")}")
set_up
{
    echo "ftrain's GPU checks, $(date -u '+%F %R') UTC${small:+, at tiny sizes}"
    LD_LIBRARY_PATH=$our_libraries "$FTRAIN" --version 2>&1
    ! command -v nvidia-smi >/dev/null || timeout 20 nvidia-smi 2>&1 || true
} >>"$report" || exit 2
run_schedule
{ printf '\n==== Summary\n\n' && cat "$work/summary" && echo; } >>"$report"
echo "The report is in $report"
! grep -q FAILED "$work/summary"
