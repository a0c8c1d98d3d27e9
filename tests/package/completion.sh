#!/usr/bin/env bash
# Bash completion offers commands, options and values, and otherwise leaves file names to the shell.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/../system/lib.sh"
# shellcheck source=packaging/completion.bash
. "$root/packaging/completion.bash"

# offers WORD...: what follows `ferry` on the line, as bash splits it. The last is being completed.
offers() {
    COMP_WORDS=(ferry "$@") COMP_CWORD=$# COMPREPLY=()
    _ferry ferry "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[*]}"
}

expect_match "$(offers '')" '^serve cp ls .* bench'
expect_equal "$(offers c)" "cp cat"
expect_equal "$(offers --device shm m)" "mkdir mv"
expect_equal "$(offers help se)" serve
expect_equal "$(offers --ver)" "--verbose --version"
expect_equal "$(offers cp --re)" "--recursive --registration"
expect_equal "$(offers cp serve --wr)" ""
expect_equal "$(offers serve --wr)" --writable
expect_equal "$(offers cp --device '')" "auto shm verbs iwarp tcp"
expect_equal "$(offers bench --pattern = rand)" "randread randwrite"
expect_equal "$(offers lnet '')" "ping serve"
expect_equal "$(offers serve --port '')" ""
expect_equal "$(offers cp --recursive '')" ""
expect_equal "$(offers cp -- --re)" ""
