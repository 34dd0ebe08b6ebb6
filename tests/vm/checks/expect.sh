#!/bin/bash
# Sourced: assertions. The first that fails ends the script.

fail() {
    echo "FAILED: $1" >&2
    exit 1
}

# Usage: expect <claim> <command>...
expect() {
    "${@:2}" || fail "$1"
    echo "ok: $1"
}

# Usage: expect_output <claim> <output> <command>...
expect_output() {
    local output
    output=$("${@:3}") || fail "$1: exit status $?, after printing \"$output\""
    [[ $output == "$2" ]] || fail "$1: expected \"$2\", got \"$output\""
    echo "ok: $1"
}

# Usage: expect_refusal <claim> <part of the error> <command>...
expect_refusal() {
    local output
    ! output=$("${@:3}" 2>&1) || fail "$1: it was allowed"
    [[ $output == *"$2"* ]] || fail "$1: expected \"$2\", got \"$output\""
    echo "ok: $1"
}

# Usage: within <seconds> <command>...
within() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "still not true after $1 s: ${*:2}"
        sleep 0.5
    done
}
