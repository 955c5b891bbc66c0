#!/usr/bin/env bash
# What make decides on machines with other toolkits and libraries. Those are made of nearly empty files.
set -uo pipefail
cd "$(dirname "$0")/.." || exit 1
# shellcheck source=tests/support/shell.sh
source tests/support/shell.sh

# put FILE LINE...
put() {
    mkdir -p "$(dirname "$1")"
    printf '%s\n' "${@:2}" >"$1"
}

# machine VERSION [HOST]: a toolkit, whose nvcc takes only that host compiler if one is named.
machine() {
    root=$(mktemp -dp "$scratch")
    unset CONDA_PREFIX CPATH C_INCLUDE_PATH CUDNN_ROOT NCCL_ROOT
    put "$root/cuda/include/cuda_runtime_api.h" "#define CUDART_VERSION $1"
    put "$root/cuda/include/cublasLt.h"
    put "$root/cuda/include/nvrtc.h"
    put "$root/frontend/cudnn_frontend.h"
    put "$root/my pip/nvidia/__init__.py"
    # shellcheck disable=SC2016 # the script expands it
    put "$root/cuda/bin/nvcc" '#!/bin/sh' 'case "$*" in' '--list-gpu-code) echo sm_60 sm_75 sm_80 sm_86 sm_90 ;;' \
        "--version | *${2:-}*) ;;" '*) echo "host_config.h:1:2: error: #error -- unsupported GNU version!"; exit 1 ;;' 'esac'
    mkdir "$root/cuda/lib"
    chmod +x "$root/cuda/bin/nvcc"
}

# cudnn PREFIX MAJOR and nccl PREFIX MINOR: as in pip's packages, with no name for the linker.
cudnn() {
    put "$1/include/cudnn_version.h" "#define CUDNN_MAJOR $2"
    put "$1/lib/libcudnn.so.$2"
}

nccl() {
    put "$1/include/nccl.h" "#define NCCL_MAJOR 2" "#define NCCL_MINOR $2"
    put "$1/lib/libnccl.so.2"
}

# says TEXT [ARGUMENT...]: among the commands that make would run. -nostdinc hides this machine's own libraries.
says() {
    PYTHONPATH="$root/my pip" make --dry-run NVCC="$root/cuda/bin/nvcc" BUILD="$root/build" CPPFLAGS=-nostdinc \
        CUDNN_FRONTEND="$root/frontend" "${@:2}" >"$root/said" 2>&1 || true
    grep -qF -- "$1" "$root/said" || { tail -n 1 "$root/said" && false; }
}

a_toolkit_that_refuses_every_host_compiler_gives_a_cpu_build() {
    machine 13000 g++-0
    says "is built without the CUDA backend"
    says "unsupported GNU version"
    says "CUDA=1, but" CUDA=1
}

another_host_compiler_is_found() {
    machine 12020 -ccbin=g++-7
    put "$root/bin/g++-7"
    chmod +x "$root/bin/g++-7"
    PATH=$root/bin:$PATH
    says "with the CUDA backend, for sm_75 sm_80 sm_90"
    says "-ccbin=g++-7 -std=c++20"
    rm "$root/bin/g++-7"
    says "is built without the CUDA backend"
}

cuda_11_gives_a_cpu_build() {
    machine 11080
    says "is older than 12"
}

what_is_left_out_comes_with_its_remedy() {
    machine 13000
    says "install cuDNN 9"
    says "install NCCL 2.18"
    cudnn "$root/cuda" 9
    says "run 'make cudnn-frontend'" CUDNN_FRONTEND="$root/none"
    says "with cuDNN"
    rm "$root/cuda/include/nvrtc.h"
    says "lacks NVRTC"
}

pips_libraries_serve_where_the_toolkits_are_too_old() {
    machine 12040
    cudnn "$root/cuda" 8
    nccl "$root/cuda" 17
    says "for one GPU only"
    says "install cuDNN 9"
    cudnn "$root/my pip/nvidia/cudnn" 9
    nccl "$root/my pip/nvidia/nccl" 18
    says "with NCCL, with cuDNN"
    says "-rpath,'$root/my pip/nvidia/cudnn/lib:$root/my pip/nvidia/nccl/lib:$root/cuda/lib'"
    test "$root/build/nvidia/cudnn_version.h" -ef "$root/my pip/nvidia/cudnn/include/cudnn_version.h"
}

condas_libraries_serve_and_a_named_one_wins() {
    machine 12040
    cudnn "$root/conda" 9
    cudnn "$root/mine" 9
    export CONDA_PREFIX=$root/conda
    put "$root/conda/lib/libcublasLt.so.12"
    says "-rpath,'$root/cuda/lib:$root/conda/lib'"
    says "-rpath,'$root/mine/lib:" CUDNN_ROOT="$root/mine"
    says "CUDNN_ROOT=$root/none holds no" CUDNN_ROOT="$root/none"
}

what_was_found_is_kept_when_the_environment_is_lost() {
    machine 12040
    cudnn "$root/conda" 9
    CONDA_PREFIX=$root/conda says "with cuDNN"
    says "with cuDNN"
    rm -r "$root/conda"
    says "install cuDNN 9"
}

the_chosen_header_is_compiled_even_after_a_clean() {
    machine 12040
    nccl "$root/mine" 21
    put "$root/module/nccl.h" "#error"
    put "$root/probe.c" "#include <nccl.h>" "int minor = NCCL_MINOR;"
    CPATH=$root/module make NVCC="$root/cuda/bin/nvcc" BUILD="$root/build" NCCL_ROOT="$root/mine" CPPFLAGS=-nostdinc \
        clean "$root/build/obj/cuda/$root/probe.c.o"
}

run_tests a_toolkit_that_refuses_every_host_compiler_gives_a_cpu_build another_host_compiler_is_found \
    cuda_11_gives_a_cpu_build what_is_left_out_comes_with_its_remedy \
    pips_libraries_serve_where_the_toolkits_are_too_old condas_libraries_serve_and_a_named_one_wins \
    what_was_found_is_kept_when_the_environment_is_lost the_chosen_header_is_compiled_even_after_a_clean
