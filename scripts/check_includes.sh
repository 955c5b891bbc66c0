#!/usr/bin/env bash
# Checks that includes point one way: cmd -> models, parallel, data -> core. Run it from the repository's root.
set -euo pipefail

readonly include='^[[:space:]]*#[[:space:]]*include[[:space:]]*'
status=0

# forbid RULE PATTERN PATH...: no source file under the paths may include a header that matches the pattern.
forbid() {
    local found
    found=$(grep -rnsE --include='*.[ch]' --include='*.cu' --include='*.cuh' --include='*.cpp' "$include$2" "${@:3}" || true)
    if [ -n "$found" ]; then
        printf '%s:\n%s\n' "$1" "$found" >&2
        status=1
    fi
}

product=(cmd models parallel data core)
outside_backends=(cmd models parallel data)
for folder in core/*; do
    [ "$folder" = core/cpu ] || outside_backends+=("$folder")
done

# The other rules read a header's folder off its name.
forbid "A header is named by its path from the root" '("[^/]*"|["<].*\.\./|"\./)' "${product[@]}" tests
forbid "The product includes nothing of the tests" '["<]tests/' "${product[@]}"
forbid "core includes only core" '["<](cmd|models|parallel|data)/' core
forbid "core/base includes only core/base" '["<]core/([^b]|b[^a])' core/base
forbid "models includes only itself and core" '["<](cmd|parallel|data)/' models
forbid "parallel includes only itself and core" '["<](cmd|models|data)/' parallel
forbid "data includes only itself and core" '["<](cmd|models|parallel)/' data
forbid "Only core/cpu includes oneDNN or OpenMP" '["<](oneapi/|dnnl|omp\.h)' "${outside_backends[@]}"
forbid "Only core/world includes MPI" '["<]mpi\.h' cmd models parallel data core/{base,config,cpu,cuda,graph,io,ops,opcheck}
exit "$status"
