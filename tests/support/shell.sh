# What the tests that are shell scripts share. They source this from the root of the checkout.
# shellcheck shell=bash

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# run_tests FUNCTION...: a function may have arguments, after spaces. Each fails at its first command that does.
# The last line is "N passed, N failed".
run_tests() {
    local test words status passed=0 failed=0
    for test in "$@"; do
        # Within a condition, bash would ignore `set -e`.
        (
            set -e
            read -ra words <<<"$test"
            "${words[@]}"
        ) >"$scratch/log" 2>&1
        status=$?
        if ((status == 0)); then
            echo "ok      $test"
            passed=$((passed + 1))
        else
            printf 'FAILED  %s\n%s\n' "$test" "$(cat "$scratch/log")"
            failed=$((failed + 1))
        fi
    done
    echo "$passed passed, $failed failed"
    ((failed == 0))
}
