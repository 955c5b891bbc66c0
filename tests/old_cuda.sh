#!/usr/bin/env bash
# Builds the CUDA backend, with warnings as errors, against other versions of NVIDIA's toolkit and libraries: by default
# the oldest that have been tried. They are installed under deps/, from conda-forge and NVIDIA's pip packages.
#
#     old_cuda.sh [CUDA NCCL CUDNN [MAKE_ARGUMENT...]]
set -euo pipefail
cd "$(dirname "$0")/.."

cuda=${1:-12.2} nccl=${2:-2.18.1} cudnn=${3:-9.1.0.70}
if ! command -v micromamba >/dev/null; then
    echo "SKIPPED: the build against CUDA $cuda, since micromamba was not found"
    exit
fi

# wheel NAME VERSION
wheel() {
    [[ -d deps/$1-$2 ]] || python3 -m pip install --quiet --disable-pip-version-check --no-deps --target "deps/$1-$2" \
        "nvidia-$1-cu${cuda%.*}==$2"
}

scripts/packages.sh install build test fetch
scripts/cudnn_frontend.sh
wheel nccl "$nccl"
wheel cudnn "$cudnn"
[[ -x deps/cuda-$cuda/bin/nvcc ]] || micromamba create --quiet --yes --prefix "$PWD/deps/cuda-$cuda" --channel conda-forge \
    "cuda-version=$cuda" cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static libcublas-dev cuda-nvrtc-dev cuda-driver-dev

# A library that make does not take would only be left out. Then there is no rule for the test, or no link to nccl.h.
build=build/cuda-$cuda
make --no-print-directory -j"$(nproc)" CUDA=1 BUILD="$build" NVCC="deps/cuda-$cuda/bin/nvcc" CFLAGS=-Werror CUDA_ARCHS=70 \
    NCCL_ROOT="deps/nccl-$nccl/nvidia/nccl" CUDNN_ROOT="deps/cudnn-$cudnn/nvidia/cudnn" "${@:4}" \
    "$build/libftrain-cuda.so" "$build/tests/test_cudnn_loading"
test -e "$build/nvidia/nccl.h"
scripts/run_tests.sh "$build/tests/test_cudnn_loading"
