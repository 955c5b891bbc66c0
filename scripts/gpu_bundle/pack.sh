#!/usr/bin/env bash
# Packs programs with their libraries, Open MPI, and what run.sh needs. `make gpu-bundle` runs it, from the root.
#
#     pack.sh ARCHIVE PROGRAM...
set -euo pipefail

archive=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
root=$folder/ftrain-gpu
mkdir -p "$root"/{bin,lib,scripts/twin,tests,fashion-mnist}

# The C library must be the machine's own, since it goes with the dynamic linker. So must NVIDIA's.
readonly left_out='^(ld-linux|lib(c|m|dl|rt|pthread|util|resolv)\.so|libcu[a-z]|libnv|libnccl)'

# add_libraries FILE...
add_libraries() {
    ldd "$@" | awk '$2 == "=>" && $3 ~ /^\// { print $1, $3 }' | sort -u | while read -r name path; do
        [[ $name =~ $left_out ]] || cp -L "$path" "$root/lib/$name"
    done
}

# Only the plugins for one machine. Those for fast networks would bring many more libraries.
add_open_mpi() {
    local plugins pmix
    plugins=$(ompi_info --parsable --path pkglibdir 2>/dev/null | cut -d: -f3) || return 1
    [[ -e $plugins/mca_btl_vader.so ]] && command -v orterun >/dev/null || return 1
    mkdir -p "$root"/{mpi,pmix,share,etc}
    find "$plugins" -name 'mca_*.so' | grep -vE 'ucx|ofi|openib|psm|uct|romio|slurm|flux' | xargs cp -t "$root/mpi"
    cp -L "$(command -v orterun)" "$root/bin/mpirun"
    cp -rL "$(ompi_info --parsable --path pkgdatadir | cut -d: -f3)" "$root/share/openmpi"
    pmix=$(ldd "$root"/mpi/mca_pmix_*.so | awk '$1 ~ /^libpmix/ { print $3; exit }')
    [[ -z $pmix ]] || find "$(dirname "$(realpath "$pmix")")/pmix" -name '*.so' -exec cp -t "$root/pmix" {} +
    add_libraries "$root"/bin/mpirun "$root"/mpi/* "$root"/pmix/*
}

# add_idx NAME HEADER_BYTES RECORD_BYTES COUNT: the first records of one of Fashion-MNIST's files.
add_idx() {
    zcat "/usr/share/datasets/fashion-mnist/$1.gz" >"$folder/whole"
    {
        head -c 4 "$folder/whole"
        printf '%b' "$(printf '\\x%02x' 0 0 $(($4 >> 8)) $(($4 & 255)))"
        dd if="$folder/whole" iflag=skip_bytes,count_bytes skip=8 count=$(($2 - 8 + $3 * $4)) status=none
    } >"$root/fashion-mnist/$1"
}

# The twins need these beside PyTorch, and they serve any recent Python.
add_python_packages() {
    python3 -m pip install --quiet --disable-pip-version-check --retries 1 --no-deps --no-compile --only-binary :all: \
        --target "$root/python" safetensors==0.6.2 packaging==25.0 pyyaml==6.0.3 2>"$folder/pip.log"
}

cp "${@:2}" "$root/bin"
strip --strip-debug "$root"/bin/*
add_libraries "${@:2}"
add_open_mpi || echo "Open MPI 4 was not found, so the bundle will need the other machine's mpirun." >&2
add_python_packages || echo "safetensors and PyYAML could not be fetched, so the bundle will need the other machine's." >&2
add_idx train-images-idx3-ubyte 16 784 6000
add_idx train-labels-idx1-ubyte 8 1 6000
echo "The first 6,000 training pictures of Fashion-MNIST, (c) 2017 Zalando SE, under the MIT licence." \
    >"$root/fashion-mnist/README"
# Small systems leave out the packages' documents.
cp /usr/share/doc/dataset-fashion-mnist/copyright "$root/fashion-mnist" 2>/dev/null || true
cp scripts/gpu_bundle/{run.sh,checks.sh,ranks.sh,jobs.sh,check.yaml} "$root"
cp scripts/bench.py "$root/scripts"
cp scripts/twin/*.py "$root/scripts/twin"
cp -r configs scripts/gpu_bundle/flux_dev "$root"
cp -r tests/recorded "$root/tests"

tar -C "$folder" --owner=0 --group=0 -c ftrain-gpu | xz -3 -T0 >"$archive.part"
mv "$archive.part" "$archive"
echo "$archive takes $(du -h "$archive" | cut -f1). On a machine with a GPU: tar xf ${archive##*/} && ftrain-gpu/run.sh"
