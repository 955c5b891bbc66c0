# run.sh's stages that do real jobs, and time them.
# shellcheck shell=bash disable=SC2154,SC2034 # run.sh and checks.sh share the variables

# quietly COMMAND...: shows only what ftrain says of the model, the device and the memory, unless it fails.
quietly() {
    logging command.log '^(model|device|memory|ftrain: warning)' "$@"
}

# figures FILE KEY: every number that a JSON file has under that key.
figures() {
    grep -oE "\"$2\": [-0-9][^,}]*" "$1" | cut -d' ' -f2
}

median() {
    sort -g | awk '{ sorted[NR] = $1 } END { print sorted[int((NR + 1) / 2)] }'
}

# ---- fashion_flow.yaml, on real pictures ----

# demo RUN OVERRIDE...
demo() {
    local tiny=('model={kind: flow_dit, dim: 32, layers: 1, heads: 2, patch: 7}' train.batch=4 schedule.warmup=0
        'preview={every: 4, count: 2, samplers: [{cfg: 3, steps: 2}]}' run.threads=1)
    quietly "$FTRAIN" train "$here/configs/fashion_flow.yaml" data.path="$here/fashion-mnist" validate.every=0 \
        ${small:+"${tiny[@]}"} run.device=cuda run.precision=bf16 run.dir="$1" "${@:2}"
}

# demo_follows_cpu STEPS: soon after, rounding has set two runs on different paths.
demo_follows_cpu() {
    local keys=(train.steps="$1" schedule.warmdown=0 preview.every=0)
    demo first-gpu "${keys[@]}" && demo first-cpu "${keys[@]}" run.device=cpu >/dev/null && agree first-gpu first-cpu 5e-2
}

# demo_learns STEPS WARMDOWN SHARE: it stops where the warmdown begins, and resumes. The loss must end below that share
# of its start.
demo_learns() {
    demo run train.steps=$(($1 - $2)) schedule.warmdown=0 >/dev/null &&
        demo run train.steps="$1" schedule.warmdown="$2" --resume >/dev/null || return 1
    ls run/previews/*.png >/dev/null || return 1
    awk -v first="$(figures run/metrics.jsonl loss | head -n $(($1 / 400 + 3)) | median)" -v share="$3" -v steps="$1" \
        -v last="$(figures run/metrics.jsonl loss | tail -n $(($1 / 40 + 3)) | median)" \
        -v ms="$(figures run/metrics.jsonl step_ms | median)" 'BEGIN {
            printf "in %d steps of %.2f ms, the loss went from %.3f to %.3f\n", steps, ms, first, last
            exit !(last > 0 && last < share * first)
        }'
}

stage_fashion() {
    local first=20 whole=(2000 600 0.4) count=100
    [[ -z $small ]] || first=3 whole=(24 8 0.95) count=10
    check "the first $first steps on Fashion-MNIST in bf16, against the CPU" demo_follows_cpu $first
    check "fashion_flow.yaml learns, across a resume" demo_learns "${whole[@]}"
    check "its samples with guidance are in fashion.png" quietly "$FTRAIN" sample run run.device=cuda --cfg 3 \
        --count $count ${small:+--steps 2} --out "$out/fashion.png"
}

# ---- Full-size models ----

# The built-in description of this very GPU, or else one that is measured now.
describe_gpu() {
    case ${HARDWARE:+named}$(nvidia-smi --query-gpu=name --format=csv,noheader "${gpu[@]}" 2>/dev/null) in
    named*) echo "$HARDWARE" ;;
    *A100[-\ ]*) echo a100 ;;
    *H100*HBM3*) echo h100 ;;
    *" H200") echo h200 ;;
    *" B200") echo b200 ;;
    *L40S) echo l40s ;;
    *"RTX 4090") echo rtx4090 ;;
    *"RTX 4060") echo rtx4060 ;;
    *) if [[ -n $small ]]; then echo h100; else
        "$FTRAIN" doctor run.device=cuda --quick --describe measured.yaml >describe.log 2>&1 && echo measured.yaml
    fi ;;
    esac
}

# memory total|used: in MiB, by every process, since inside a container nvidia-smi cannot tell whose it is.
memory() {
    nvidia-smi --query-gpu="memory.$1" --format=csv,noheader,nounits "${gpu[@]}" 2>/dev/null | grep -xE '[0-9]+'
}

# watching_memory COMMAND...: leaves the readings in memory.log. The first is from before the command.
watching_memory() {
    memory used >memory.log
    "$@" &
    while kill -0 $! 2>/dev/null; do
        memory used >>memory.log
        sleep 0.2
    done
    wait $!
}

# The first step warms up, the next two are traced, and the last of a GPU's overlapping steps looks short.
report_step_time() {
    local hardware total
    hardware=$(describe_gpu) || { cat describe.log && return 1; }
    total=$(memory total)
    "$FTRAIN" plan run/config.yaml --hardware "$hardware" ${total:+--memory "${total}MiB"} --json >plan.json || return 1
    awk -v ms="$(figures run/metrics.jsonl step_ms | tail -n +4 | head -n -1 | median)" \
        -v rate="$(figures run/metrics.jsonl flops_per_s | tail -n +4 | head -n -1 | median)" \
        -v peak="$(figures plan.json peak_flops_per_s)" -v estimate="$(figures plan.json estimated_step_ms | head -n 1)" \
        -v hardware="$hardware" 'BEGIN {
            printf "a step takes %.1f ms at the median, and the plan estimates %.1f ms\n", ms, estimate
            printf "%.3g TFLOP/s is %.1f%% of the %.4g that %s\n", rate / 1e12, 100 * rate / peak, peak / 1e12,
                hardware == "measured.yaml" ? "large matmuls reach on this GPU" : "are the peak of " hardware
            exit !(ms > 0 && rate > 0)
        }'
}

# What a run takes beyond its plan must stay within the allowance, or the plan's "it fits" cannot be trusted.
report_memory() {
    awk -v plan="$(figures run/metrics.jsonl device_bytes | head -n 1)" -v spare="$(figures plan.json allowance_bytes)" '
        NR == 1 { before = $1 }
        $1 > most { most = $1 }
        END {
            printf "planned: %.0f MiB, and an allowance of %.0f MiB for the driver and libraries\n", plan / 2^20, spare / 2^20
            if (NR < 2) { print "real: unknown, since nvidia-smi does not tell"; exit }
            printf "real: %d MiB, which is %.0f MiB more than the plan\n", most - before, most - before - plan / 2^20
            exit (most - before) * 2^20 > plan + spare
        }' memory.log
}

# measure_job NAME CONFIG OVERRIDE...: trains on the first GPU, and compares the run with its plan.
measure_job() {
    local visible=${CUDA_VISIBLE_DEVICES:-0}
    gpu=(--id="${visible%%,*}")
    # nvidia-smi counts GPUs in this order.
    export CUDA_DEVICE_ORDER=PCI_BUS_ID
    check "$2 trains${small:+ at a tiny size}" watching_memory quietly "$FTRAIN" train "$here/configs/$2" "${@:3}" \
        run.device=cuda run.dir=run preview.every=0 validate.every=0 log.trace_steps=2
    ((failed == 0)) || return
    check "its trace is in $1_trace.json" cp run/traces/rank_0.json "$out/$1_trace.json"
    check "its speed" report_step_time
    check "its memory" report_memory
    printf '\n%s\n' "$(cat command.log)"
}

stage_celeba() {
    local keys=('data={kind: synthetic, shape: [3, 32, 32]}' 'train={batch: 256, steps: 30}')
    [[ -z $small ]] || keys=('data={kind: synthetic, shape: [3, 8, 8]}' 'train={batch: 2, steps: 6}' run.threads=1
        model.dim=16 model.layers=1 model.heads=2)
    measure_job celeba celeba_flow.yaml "${keys[@]}"
}

# FLUX.1-dev's sizes at 1024 x 1024, with random weights and made-up latents and text.
stage_lora() {
    local keys=(model.path="$here/flux_dev" 'data={kind: synthetic, shape: [16, 128, 128]}' train.steps=12)
    [[ -z $small ]] || keys=(model.path="$here/tests/recorded/flux" 'data={kind: synthetic, shape: [16, 4, 4]}'
        model.text_tokens=4 train.steps=6 run.threads=1)
    measure_job lora flux_lora.yaml "${keys[@]}" model.pretrained=false model.cond_dropout=0
}

# ---- Beside PyTorch ----

# bench CONFIG SHAPE BATCH: four of the config's twelve layers, since torch.compile takes long over each.
bench() {
    local sizes=(model.layers=4 "data.shape=$2" "train.batch=$3" --steps 8)
    [[ -z $small ]] || sizes=('model={layers: 1, dim: 16, heads: 2}' "data.shape=${2//32/4}" train.batch=1 run.threads=1
        --steps 1 --twin-device cpu --eager-only)
    printf '\n%s %s\n' "$1" "${sizes[*]}"
    "$python" "$here/scripts/bench.py" --ftrain ./ftrain "$here/configs/$1.yaml" run.device=cuda "${sizes[@]}" ||
        failed=1
}

# PyTorch must not see the bundle's libraries, and ftrain must.
stage_speed() {
    export LD_LIBRARY_PATH=$their_libraries PYTHONDONTWRITEBYTECODE=1
    if ! "$python" -c 'import safetensors.torch, yaml' 2>/dev/null; then
        "$python" -c 'import torch' 2>/dev/null || skip "$python has no PyTorch."
        export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$here/python
        "$python" -c 'import safetensors.torch, yaml' 2>/dev/null ||
            skip "Neither $python nor the bundle has safetensors and PyYAML."
    fi
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$our_libraries" "$FTRAIN" >ftrain
    chmod +x ftrain
    bench celeba_flow '[3, 32, 32]' 128
    bench imagenet_latent_dit '[16, 32, 32]' 128
    bench imagenet_gpt '[32, 32]' 16
}
