# Stand-ins for the manual's programs that need a network, a cluster, PyTorch or many minutes.
# shellcheck shell=bash

# The demo's own commands are run. Any other goal must exist, and .ci/run runs all but the benchmarks.
make() {
    local recipe
    recipe=$(command make --no-print-directory -C "$CHECKOUT" --dry-run --old-file=all --old-file=run-tests MAKE=: "$@")
    [[ $1 != demo ]] || bash -ex <(grep '^build/ftrain ' <<<"$recipe")
}

mpirun() {
    local arguments=("$@")
    [[ $3 != --host ]] || arguments=("${@:1:2}" "${@:5}")
    command mpirun "${arguments[@]}"
}

sbatch() {
    while [[ $1 == --* ]]; do
        shift
    done
    bash -c 'srun() { shift 2; ftrain "$@"; }; source "$0"' "$@"
}

hf() {
    test -f "$HF_HUB_CACHE/models--${2/\//--}/snapshots/0/$4"
}

conda() {
    test "$1" = activate || test -f "$CHECKOUT/$4"
}

# As scripts/fashion_text.py would, it makes an archive of captioned pictures.
python() {
    test -f "$1" && tar cf "$3" photos
}
