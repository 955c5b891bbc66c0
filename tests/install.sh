#!/usr/bin/env bash
# Installs ftrain from the checkout and unpacks it from its Debian package, trains, samples and scores with each in another
# folder, and uninstalls. It changes nothing outside the build folder. Arguments go to make.
set -uo pipefail
cd "$(dirname "$0")/.." || exit 1
# shellcheck source=tests/support/shell.sh
source tests/support/shell.sh

make=(make --no-print-directory --silent "$@")
prefix="$scratch/a prefix"
encoder=$PWD/tests/recorded/networks/dinov2

# works PREFIX
works() {
    local ftrain=$1/bin/ftrain configs=$1/share/ftrain/configs
    cd "$(mktemp -dp "$scratch")"
    "$ftrain" help | grep -F "$configs"
    "$ftrain" train "$configs/fashion_mini_dit.yaml" 'data={kind: synthetic, shape: [1, 8, 8]}' run.device=cpu train.steps=2
    "$ftrain" sample runs/fashion_mini_dit --count 2 --out grid.png
    test -s grid.png
    "$ftrain" score runs/fashion_mini_dit --encoder "$encoder" --count 6 --reference-count 6 data.cache=cache | grep '"fd"'
    test -s "$1/share/bash-completion/completions/ftrain"
    zcat -f "$1"/share/man/man1/ftrain.1* | grep -F '.SS ftrain sample'
}

installed_it_trains_samples_and_scores() {
    "${make[@]}" install PREFIX="$prefix"
    works "$prefix"
}

uninstalling_leaves_only_what_others_put_there() {
    touch "$prefix/share/ftrain/configs/mine.yaml"
    "${make[@]}" uninstall PREFIX="$prefix"
    test "$(find "$prefix" -type f)" = "$prefix/share/ftrain/configs/mine.yaml"
}

from_the_package_it_trains_samples_and_scores() {
    local package
    package=$("${make[@]}" deb | tail -n 1)
    dpkg-deb --field "$package" Depends | grep libdnnl
    dpkg-deb --extract "$package" "$scratch/package"
    works "$scratch/package/usr"
}

the_source_archive_knows_its_commit() {
    local archive
    archive=$("${make[@]}" dist)
    test "$(tar xOf "$archive" --wildcards '*/packaging/commit')" = "$(git rev-parse --short HEAD)"
}

run_tests installed_it_trains_samples_and_scores uninstalling_leaves_only_what_others_put_there \
    from_the_package_it_trains_samples_and_scores the_source_archive_knows_its_commit
