#!/usr/bin/env bash
# Runs the shell blocks of the manual as they are typed, and compiles its C. docs/testing.md has
# the rules for a block.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=tests/system/manual.bash
. "$root/tests/system/manual.bash"
need cc jq

pages=(README.md docs/{adapters,architecture,command,files,gpu,guarantees,interop,lnet}.md
    docs/{library,registration,rpc,run,server,speed,testing}.md)
pages_of_other_tests=(docs/install.md)

second_host
command=$(command -v ferry)

# on ADDRESS: stands for a block's comment `# on ADDRESS`.
on() {
    if [[ $1 == 192.0.2.2 ]]; then host=("${far[@]}"); else host=(); fi
}

# Stands for the command. A server is left running once it is ready, as if in another terminal.
ferry() {
    if [[ " $* " == *" serve "* ]]; then
        start_server "${host[@]}" "$command" "$@"
        servers+=("$server_pid")
    else
        "${host[@]}" "$command" "$@"
    fi
}

# Each block starts in a new home folder, with the files that the manual speaks of.
make_home() {
    HOME=$(mktemp -d "$work/home.XXXXXX")
    cd "$HOME"
    mkdir DIR data results
    random_file data/big.bin 1M
    cp data/big.bin DIR
    cp data/big.bin results
}

run_block() {
    local pid host=() servers=()
    make_home
    grep -q 'ferry .*\bserve\b' "$1" || ferry serve DIR --writable
    # shellcheck disable=SC1090
    . <(sed -E 's/^# (on [0-9.]+).*/\1/; /\bserve\b/s/ &( +#.*)?$//' "$1") >/dev/null
    for pid in "${servers[@]}"; do stop_server "$pid"; done
}

# A block without main() is the body of a function, where the names of manual.h are declared.
compile_block() {
    if grep -q '^int main' "$1"; then
        cat "$1"
    else
        printf '#include "manual.h"\nvoid fragment(void) {\n#line 1 "%s"\n%s\n}\n' "$1" "$(<"$1")"
    fi | cc -I"$root/include" -I"$root/examples" -I"$root/tests/system" -D_GNU_SOURCE \
        -Wall -Wextra -Wno-unused -Werror -fsyntax-only -x c -
}

shopt -s nullglob
for page in "${pages[@]}"; do
    extract_blocks "$page"
    for block in "$work/blocks/$page"/*; do
        echo "${block#"$work/blocks/"}"
        case $block in
        *.sh) run_block "$block" ;;
        *.c) compile_block "$block" ;;
        *) fail "nothing runs this language; mark the block as not run" ;;
        esac
    done
done

cd "$root"
for page in docs/*.md; do
    [[ " ${pages[*]} ${pages_of_other_tests[*]} " == *" $page "* ]] || echo "not covered: $page"
done
