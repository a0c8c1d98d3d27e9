# shellcheck shell=bash
# Sourced by every check, which then runs at the top of the source tree.
set -euo pipefail
FERRY_BUILD=$(realpath -m "${FERRY_BUILD:-$(dirname "$0")/../../build-test/optimised}")
cd "$(dirname "$0")/../.."

# project_files [FIND_TEST...]: one a line, leaving out what was built.
project_files() {
    find . \( -path './build*' -o -path ./.git -o -path ./.cache \) -prune -o \
        -type f "$@" -printf '%P\n' | sort
}
