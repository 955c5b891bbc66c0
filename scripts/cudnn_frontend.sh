#!/usr/bin/env bash
# Fetches the headers of NVIDIA's cudnn-frontend into deps/cudnn-frontend, where make looks for them. Attention on a GPU
# is slower without them. They come in a Python wheel, of which nothing is installed or run.
set -euo pipefail
cd "$(dirname "$0")/.."

version=1.23.0
# Every wheel holds the same headers, so one serves for any machine.
wheel=(--python-version 3.11 --implementation cp --platform manylinux_2_28_x86_64)
sha256=7bdae232a3071501012611fab14aae34dd16983205e56d3c1641317910fdd385
target=deps/cudnn-frontend

if [[ -f $target/VERSION && $(<"$target/VERSION") == "$version" ]]; then
    exit 0
fi
scripts/packages.sh install fetch

mkdir -p deps
scratch=$(mktemp -d deps/fetching.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
echo "nvidia-cudnn-frontend==$version --hash=sha256:$sha256" >"$scratch/requirements.txt"
python3 -m pip download --quiet --disable-pip-version-check --retries 1 --no-deps --only-binary :all: "${wheel[@]}" \
    --requirement "$scratch/requirements.txt" --dest "$scratch"
python3 -m zipfile --extract "$scratch"/*.whl "$scratch/wheel"
echo "$version" >"$scratch/VERSION"
rm -rf "$target"
mkdir "$target"
mv "$scratch/wheel/include" "$scratch/VERSION" "$target"
echo "cudnn-frontend $version is in $target"
