#!/usr/bin/env bash
# ftrain as the manual's commands call it, with overrides after theirs that make the work small.
set -eu

small=(run.device=cpu run.threads=1)
case $1 in
train)
    # A run that is extended must still get longer.
    steps=2
    [[ ! $* =~ train\.steps=([0-9]+) ]] || steps=$((2 + BASH_REMATCH[1] / 1000))
    small+=("train={batch: 16, steps: $steps}" 'schedule={warmup: 0, warmdown: 0}' 'preview={count: 1, samplers: [{steps: 1}]}')
    [[ $2 == *flux* ]] || small+=('model={dim: 16, layers: 5, heads: 2}')
    case $2 in
    *flux*) small+=(data.size=32 train.batch=1 model.text_tokens=16) ;;
    *photos*) small+=(data.size=16) ;;
    *fashion_dit* | *fashion_mini_dit*) small+=('data={kind: images, path: photos, size: 8}') ;;&
    *fashion_dit*) small+=(model.classes=10 train.steps=300) ;;
    esac
    ;;
sample)
    [[ $* != *gpt* ]] || small+=(--count 2)
    [[ $* == *gpt* ]] || small+=(--steps 4)
    [[ ${*,,} != *flux* ]] || small+=(--size 32)
    [[ $* != *tp4* ]] || small+=(parallel.tp=2) # the stand-in has two heads
    ;;
score) [[ $2 != runs/* ]] || small+=(--steps 2) ;;
*) small=() ;;
esac
exec "$FTRAIN" "$@" "${small[@]}"
