#!/usr/bin/env bash
# Finds which Debian or Ubuntu packages are missing, and names or installs them.
#
#     packages.sh check|install GROUP...        groups: build, test, demo, bench, bundle, deb, fetch, fuzz, lint
#
# It tries each thing rather than ask dpkg, so that what came from conda or from source counts too.
set -euo pipefail

read -ra compiler <<<"${CC:-cc}"
read -ra flags <<<"${CPPFLAGS:-} ${LDFLAGS:-}"
read -ra lapack <<<"${LAPACK_LIBS:--llapack -lblas}"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
missing=()

# need PACKAGE COMMAND...: the package is missing if the command fails.
need() {
    "${@:2}" >/dev/null 2>&1 || [[ " ${missing[*]} " == *" $1 "* ]] || missing+=("$1")
}

probe_source() {
    printf '#include <%s>\n' stdarg.h stddef.h stdint.h setjmp.h "$1" >"$scratch/probe.c"
    echo 'int main(void) { return 0; }' >>"$scratch/probe.c"
}

# links HEADER FLAG...
links() {
    probe_source "$1"
    "${compiler[@]}" "$scratch/probe.c" -o "$scratch/probe" "${flags[@]}" "${@:2}"
}

# Debian has mpicc in one package, and what it points to in another.
finds_mpi() {
    local shown word wanted=()
    shown=$("${MPICC:-mpicc}" -show) || return 1
    for word in $shown; do
        [[ $word != -[ILl]* ]] || wanted+=("$word")
    done
    links mpi.h "${wanted[@]}"
}

finds_stb() {
    links stb/stb_image.h -include stb/stb_easy_font.h -lm -idirafter "$(dirname "$0")/../deps/stb"
}

tidy_finds_openmp() {
    probe_source omp.h
    clang-tidy --checks='-*,misc-unused-parameters' "$scratch/probe.c" -- -fopenmp
}

group_build() {
    need make command -v make
    need gcc command -v "${compiler[0]}"
    need libc6-dev links stdio.h
    # gcc brings its own OpenMP, and clang does not.
    if links stdio.h >/dev/null 2>&1; then
        need libomp-dev links omp.h -fopenmp
    fi
    need libdnnl-dev links dnnl.h -ldnnl
    # Any LAPACK will do, but OpenBLAS takes a score's statistics many times as fast as the reference one.
    need libopenblas-serial-dev links stdio.h "${lapack[@]}"
    need libyaml-dev links yaml.h -lyaml
    need libjansson-dev links jansson.h -ljansson
    need libpng-dev links png.h -lpng
    need libjpeg-dev links jpeglib.h -include stdio.h -ljpeg
    need libwebp-dev links webp/decode.h -lwebp
    need libtiff-dev links tiffio.h -ltiff
    need libstb-dev finds_stb
    need libzip-dev links zip.h -lzip
    need libarchive-dev links archive.h -larchive
    need zlib1g-dev links zlib.h -lz
    need libxxhash-dev links xxhash.h -lxxhash
    need libutf8proc-dev links utf8proc.h -lutf8proc
    need libpcre2-dev links pcre2.h -DPCRE2_CODE_UNIT_WIDTH=8 -lpcre2-8
    # SentencePiece's header is C++, which takes long to try, so its library stands for it.
    need libsentencepiece-dev links stdio.h -lsentencepiece
    need g++ "${compiler[@]}" -x c++ -fsyntax-only -include cstddef /dev/null
    need mpi-default-dev finds_mpi
}

group_test() {
    need python3 python3 -c "import json"
    need libcmocka-dev links cmocka.h -lcmocka
    need g++ command -v "${CXX:-g++}"
    need mpi-default-bin command -v mpirun
}

group_demo() {
    need dataset-fashion-mnist test -f /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
}

# torch.compile builds C++ against Python's headers.
group_bench() {
    need python3-venv python3 -c 'import ensurepip, venv'
    need python3-dev python3 -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
    need mpi-default-bin command -v mpirun
}

group_deb() {
    need dpkg-dev command -v dpkg-shlibdeps
}

group_bundle() {
    need xz-utils command -v xz
}

group_fetch() {
    need python3-pip python3 -m pip --version
}

group_fuzz() {
    need clang command -v "${compiler[0]}"
    need libclang-rt-dev links stdio.h -fsanitize=fuzzer-no-link,address,undefined
}

group_lint() {
    need clang-format command -v clang-format
    need clang-tidy command -v clang-tidy
    need libomp-dev tidy_finds_openmp
    need shellcheck command -v shellcheck
    need python3-venv python3 -c 'import ensurepip, venv'
}

find_missing() {
    missing=()
    for group in "$@"; do
        "group_$group"
    done
}

refuse() {
    echo "These packages are missing: ${missing[*]}" >&2
    echo "$1" >&2
    [[ " ${missing[*]} " != *" libstb-dev "* ]] || echo "Where no package has stb, 'make stb' fetches its headers." >&2
    exit 1
}

install_missing() {
    local as_root=()
    command -v apt-get >/dev/null || refuse "Those are Debian's names. Install what this system has for them."
    if [ "$(id -u)" != 0 ]; then
        command -v sudo >/dev/null || refuse "There is no sudo here. As root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    echo "Installing with ${as_root[*]}${as_root[*]:+ }apt-get: ${missing[*]}" >&2
    # One unreachable source fails the update, though it may hold nothing that is needed here.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}" >&2
}

if [[ $# -lt 2 || ($1 != check && $1 != install) ]]; then
    echo "usage: $0 check|install GROUP..." >&2
    exit 2
fi
# conda-forge has no stb, and its compilers do not see the system's.
if [[ -n ${CONDA_TOOLCHAIN_BUILD:-} && " ${*:2} " == *" build "* ]] && ! finds_stb >/dev/null 2>&1; then
    "$(dirname "$0")/stb.sh"
fi
find_missing "${@:2}"
if [ "${#missing[@]}" = 0 ]; then
    exit 0
elif [ "$1" = check ]; then
    refuse "On Debian or Ubuntu, run: sudo apt-get install ${missing[*]}"
fi
install_missing
find_missing "${@:2}"
[ "${#missing[@]}" = 0 ] || refuse "They are installed but cannot be used. Check CC, CPPFLAGS and LDFLAGS."
