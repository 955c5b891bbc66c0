#!/usr/bin/env bash
# Tells make what the CUDA backend can be built with. It writes only into FOLDER.
#
#     find_cuda.sh compiler FOLDER NVCC    prints "works" and the flags that nvcc needs here, or why it does not work
#     find_cuda.sh cudnn|nvrtc|nccl FOLDER [FLAG...]
#                                          links the library's headers into FOLDER and prints its version, if it is found
#     find_cuda.sh run_path FOLDER LIB     prints the folders of what was found, and LIB, the toolkit's, with colons
#
# The headers are linked because the folder that they lie in may hold those of another CUDA too.
set -euo pipefail
shopt -s nullglob

folder=$2
read -ra compiler <<<"${CC:-cc}"
mkdir -p "$folder"

# ---- The compiler ----

# nvcc refuses a host compiler that is newer than itself, and fails on the headers of some that it takes. So it is tried
# on the header of our kernels, with its own choice and then with every other g++.
try_compiler() {
    local host output first=
    for host in "" "${CXX:-g++}" $(compgen -c g++- | grep -xE 'g\+\+-[0-9]+' | sort -urV); do
        if output=$("$1" ${host:+"-ccbin=$host"} -I. -std=c++20 -Wno-deprecated-gpu-targets -x cu -c \
            -o "$folder/trial.o" core/cuda/kernels/device.cuh 2>&1); then
            echo "works ${host:+-ccbin=$host}"
            return
        fi
        first=${first:-$(grep -m 1 -iE 'error|fatal' <<<"$output" || echo "it fails")}
    done
    # make hands this to a shell, between quotes.
    echo "$1 cannot compile with this machine's g++ ($(sed -E 's/.*(error|fatal) *:? *//' <<<"$first" |
        tr -d '"`$\\#' | cut -c 1-120)); install an older g++ beside it, or a newer toolkit"
}

# A trial takes seconds, so a success is kept for as long as the tools stay the same.
find_compiler() {
    local tools verdict
    tools="$1 ${CXX:-} ${NVCC_PREPEND_FLAGS:-} ${NVCC_CCBIN:-} $("$1" --version 2>&1 | cksum) $(gcc --version 2>&1 | cksum)" ||
        true
    if [[ -f $folder/compiler && $(head -n 1 "$folder/compiler") == "$tools" ]]; then
        verdict=$(tail -n 1 "$folder/compiler")
        if [[ $verdict != *=* ]] || command -v "${verdict#*=}" >/dev/null; then
            echo "$verdict"
            return
        fi
    fi
    verdict=$(try_compiler "$1")
    [[ $verdict != works* ]] || printf '%s\n' "$tools" "$verdict" >"$folder/compiler"
    echo "$verdict"
}

# ---- The libraries ----

# Where the compiler looks, which takes in the toolkit, CPATH and the system; then conda; then pip.
include_folders() {
    LC_ALL=C "${compiler[@]}" "$@" -E -v -x c /dev/null 2>&1 | sed -n '/^#include <\.\.\.>/,/^End of/s/^ //p'
    [[ -z ${CONDA_PREFIX:-} ]] || printf '%s\n' "$CONDA_PREFIX"/include "$CONDA_PREFIX"/targets/*/include
    "${PYTHON:-python3}" -c 'import glob, nvidia
for root in nvidia.__path__: print(*glob.glob(glob.escape(root) + "/*/include"), sep="\n")' 2>/dev/null || true
}

# version_in HEADER PREFIX: as 2.21, or 0.0 if it does not say
version_in() {
    awk -v name="$2" '$1 == "#define" { value[$2] = $3 } END { print value[name "_MAJOR"] + 0 "." value[name "_MINOR"] + 0 }' "$1"
}

# candidates NAME ROOT FLAG...: a root is the only place tried. What was found before comes last, for a make that has
# lost the user's environment, as under sudo.
candidates() {
    if [[ -n $2 ]]; then
        echo "$2/include"
    else
        include_folders "${@:3}"
        cat "$folder/$1.found" 2>/dev/null || true
    fi
}

# find_library NAME HEADER VERSIONS ROOT FLAG...: VERSIONS is a pattern.
find_library() {
    local name=$1 include version header
    while read -r include; do
        [[ -f $include/$2 ]] || continue
        version=$(version_in "$include/$2" "${name^^}")
        [[ $version =~ ^($3)$ ]] || continue
        if [[ ! $folder/$2 -ef $include/$2 || ! -f $folder/$name.found ]]; then
            rm -f "$folder/$name"*
            for header in "$include/$name"*.h; do
                ln -s "$(realpath "$header")" "$folder/${header##*/}"
            done
            realpath "$include" >"$folder/$name.found"
        fi
        echo "$version"
        return
    done <<<"$(candidates "$name" "$4" "${@:5}")"
    rm -f "$folder/$name"*
}

# A library's folder goes before the toolkit's, which may hold an older copy, unless it has a cuBLASLt of its own.
run_path() {
    local found library before='' after=''
    for found in "$folder"/*.found; do
        for library in "$(dirname "$(<"$found")")"/lib{64,}/lib"$(basename "$found" .found)".so.*; do
            library=$(dirname "$library")
            [[ $library -ef $1 || $library =~ ^/usr/lib(64)?$ || :$before$after: == *:$library:* ]] && break
            if compgen -G "$library/libcublasLt.so*" >/dev/null; then after+=:$library; else before+=$library:; fi
            break
        done
    done
    echo "$before$1$after"
}

case $1 in
compiler) find_compiler "$3" ;;
cudnn) find_library cudnn cudnn_version.h '9\..*' "${CUDNN_ROOT:-}" "${@:3}" ;;
nvrtc) find_library nvrtc nvrtc.h '.*' "" "${@:3}" ;;
nccl) find_library nccl nccl.h '2\.(1[89]|[2-9][0-9]|[0-9]{3})' "${NCCL_ROOT:-}" "${@:3}" ;;
run_path) run_path "$3" ;;
*) exit 2 ;;
esac
