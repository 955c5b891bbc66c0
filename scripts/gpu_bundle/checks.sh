# What run.sh's stages share, and those that check one rank. A stage prints what it finds, and fails if any check does.
# shellcheck shell=bash disable=SC2154 # run.sh sets the variables

readonly SKIPPED=77
failed=0

# Wide enough for cuDNN's attention, with token counts that fill no tile.
declare -A models=(
    [flow_dit]='model={kind: flow_dit, dim: 128, layers: 2, heads: 2}|data.shape=[3, 16, 16]'
    [latent_dit]='model={kind: latent_dit, dim: 128, layers: 2, heads: 2, value_residual: true}|data.shape=[4, 12, 12]'
    [image_gpt]='model={kind: image_gpt, dim: 256, layers: 2, heads: 2, vocab: 1000, token_noise: .1}|data.shape=[7, 9]'
    [mlp]='model={kind: mlp, dim: 128, layers: 2}|data.shape=[9, 128]'
    [logistic]='model.kind=logistic|data.shape=[1, 28, 28]'
)
readonly generative=(flow_dit latent_dit image_gpt)

run_stage() {
    cd "$work/$1" || exit 1
    export LD_LIBRARY_PATH=$our_libraries
    "stage_$1"
    return $failed
}

skip() {
    echo "$1"
    exit $SKIPPED
}

# check TITLE COMMAND...: what the command prints follows the verdict.
check() {
    local output verdict=ok
    output=$("${@:2}" 2>&1) || verdict=FAILED failed=1
    printf '%-7s%s\n' "$verdict" "$1"
    [[ -z $output ]] || printf '         %s\n' "${output//$'\n'/$'\n'         }"
}

# logging LOG PATTERN COMMAND...: shows only the lines that match, unless the command fails.
logging() {
    if "${@:3}" >"$1" 2>&1; then
        grep -E "$2" "$1" || true
    else
        tail -n 40 "$1" && false
    fi
}

# ---- Training ----

# train MODEL RUN OVERRIDE...: `launcher` goes before ftrain. Only its warnings are shown, unless it fails.
launcher=()
train() {
    local keys
    IFS='|' read -ra keys <<<"${models[$1]}"
    [[ -z $small || $1 == mlp || $1 == logistic ]] || keys+=(model.dim=16)
    [[ -z $small ]] || keys+=(run.threads=1 'train={batch: 4, steps: 2}' data.count=4)
    logging "$2.log" 'warning|SUMMARY' \
        "${launcher[@]}" "$FTRAIN" train "$here/check.yaml" "${keys[@]}" run.device=cuda run.dir="$2" "${@:3}"
}

# agree RUN RUN LIMIT: in every loss and gradient norm, relative to the second run's.
agree() {
    paste <(grep -oE '"(loss|val_loss|grad_norm)": [^,}]*' "$1/metrics.jsonl") \
        <(grep -oE '"(loss|val_loss|grad_norm)": [^,}]*' "$2/metrics.jsonl") | awk -v limit="$3" '
        NF != 4 || $1 != $3 || !($2 + 0 > 0 && $4 + 0 > 0) { print "cannot compare " $0; broken = 1; next }
        { gap = ($2 > $4 ? $2 - $4 : $4 - $2) / $4; if (gap > worst) worst = gap }
        END {
            printf "%d numbers differ by at most %.1e; the limit is %s\n", NR, worst, limit
            exit broken || NR == 0 || worst > limit + 0
        }'
}

# against_cpu MODEL PRECISION LIMIT
against_cpu() {
    train "$1" "$1-$2-gpu" run.precision="$2" && train "$1" "$1-$2-cpu" run.precision="$2" run.device=cpu &&
        agree "$1-$2-gpu" "$1-$2-cpu" "$3"
}

stage_training() {
    for model in "${!models[@]}"; do
        check "$model in fp32, against the CPU" against_cpu "$model" fp32 1e-4
        check "$model in bf16, against the CPU" against_cpu "$model" bf16 5e-2
    done
}

# repeats MODEL PRECISION: the second run stops half way, and resumes.
repeats() {
    local run=$1-$2 sums
    train "$1" "$run-a" run.precision="$2" train.steps=4 && train "$1" "$run-b" run.precision="$2" train.steps=2 &&
        train "$1" "$run-b" run.precision="$2" train.steps=4 --resume || return 1
    sums=$(cksum "$run"-[ab]/checkpoints/latest/model.safetensors) || return 1
    [[ $(cut -d' ' -f1 <<<"$sums" | uniq | wc -l) == 1 ]] || { echo "the weights differ" && false; }
}

stage_repeat() {
    for model in "${generative[@]}"; do
        check "$model in bf16 gives the same bits again, across a resume" repeats "$model" bf16
    done
    check "flow_dit in fp32 does too" repeats flow_dit fp32
}

# ---- The tests that the simulator passes too ----

stage_doctor() {
    "$FTRAIN" doctor run.device=cuda ${small:+--quick run.threads=1} || failed=1
}

# run_test PROGRAM PATTERN: shows all but the lines of tests that passed.
run_test() {
    (cd "$here" && FTRAIN_CUDA_LIB=${FTRAIN_CUDA_LIB:-$here/bin/libftrain-cuda.so} CMOCKA_MESSAGE_OUTPUT=stdout \
        "bin/$1" "$2") 2>&1 | awk '/^\[ RUN/ { last = $0; next } /^\[ +OK|^\[=/ { last = ""; next }
                                   { print } END { if (last) print last }'
}

stage_ops() {
    check "the op table against double-precision loops" run_test test_ops "${small:+co}*"
}

# It starts ftrain over a hundred times, so the models go side by side.
stage_recorded() {
    for model in "${!models[@]}"; do
        check "$model against PyTorch's recorded numbers" \
            run_test test_recorded "$model*${small:+sgd*fp32*}" >"$model.log" &
    done
    wait
    cat ./*.log
    ! grep -q ^FAILED ./*.log || failed=1
}

stage_flux() {
    check "a tiny FLUX against diffusers' recorded latents and pixels" run_test test_cuda_flux '*'
    check "tiny VAEs, scores and REPA against PyTorch's recorded numbers" run_test test_cuda_networks '*'
}

stage_sanitizer() {
    command -v compute-sanitizer >/dev/null || skip "compute-sanitizer is not installed."
    local sanitizer=(compute-sanitizer --error-exitcode 1 --print-limit 5 --report-api-errors no)
    # Under a sandbox such as gVisor it cannot work at all.
    "${sanitizer[@]}" "$FTRAIN" doctor run.device=cuda --quick --op fill >probe.log 2>&1
    ! grep 'not supported' probe.log || skip "compute-sanitizer does not work on this machine."
    launcher=("${sanitizer[@]}" --tool memcheck)
    for model in "${generative[@]}"; do
        check "memcheck on $model" train "$model" "$model" run.precision=bf16 train.steps=1
    done
    # NVIDIA's own kernels are not ours to judge, and are slow under these.
    for tool in synccheck racecheck; do
        check "$tool on our kernels" last_lines "${sanitizer[@]}" --tool $tool \
            --kernel-name-exclude=kns={cublas,cudnn,cutlass,xmma,nvjet} "$FTRAIN" doctor run.device=cuda --quick
    done
}

last_lines() {
    "$@" >all.log 2>&1 || { grep -v ' ok  ' all.log | tail -n 60 && return 1; }
    tail -n 1 all.log
}
