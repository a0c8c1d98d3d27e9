#!/bin/bash
# Awkward names, and the ways in which people write a URL.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"
need jq script
mkdir export
serve export --writable --listen :: --allow ::1,127.0.0.1

names=('with space' $'new\nline' $'\e[31mred' $'\xff\xfe' $'c1\xc2\x9b' -dash '100%' 'why?' '#' "it's"
    "back\\" héllo $'\xed\xa0\x80' a:b "$(printf 'n%.0s' {1..255})")
mkdir tree
for name in "${names[@]}"; do printf %s "$name" >"tree/$name"; done
ln -s $'\e]0;title\a' tree/link
ferry cp -qr tree $url/
ferry cp -qr $url/tree back
expect_same tree back
for name in "${names[@]}"; do
    ferry cat "localhost:/tree/$name" | cmp - "tree/$name"
done
expect_equal "$(ferry ls $url/tree)" "$(ls tree)"

# Seeded random names make the round trip, and can each be reached by what --json says of them.
RANDOM=1
mkdir random
for _ in {1..40}; do
    name=
    for _ in {1..6}; do printf -v name '%s\\x%02x' "$name" $((RANDOM % 255 + 1)); done
    printf -v name %b "$name"
    echo x >"random/${name//\//_}"
done
ferry cp -qr random $url/
expect_same random export/random
mapfile -t escaped < <(ferry ls -a --json $url/random |
    jq -r --arg folder $url/random/ '.[] | $folder + (.name_escaped // (.name | @uri))')
expect_equal "${#escaped[@]}" 40
ferry rm "${escaped[@]}"
ferry rm -d $url/random

for same in 'NFS://LocalHost//tree///with%20space' 'nfs://[::1]/tree/with space' \
    '[::1]:/tree/with space' 'nfs://127.0.0.1:20049/tree/./with%20space?version=3'; do
    expect_equal "$(ferry cat "$same")" 'with space'
done
expect_equal "$(ferry cat --device tcp "$url/tree/why%3F?nfsport=2049&mountport=2049")" 'why?'

# JSON holds every name exactly, in one form or the other.
expect_json 'length == 16 and any(.name == "new\nline") and any(.name == "héllo") and
    any(.name == "\ufffd\ufffd" and .name_escaped == "%FF%FE") and
    any(.name_escaped == "%ED%A0%80") and any(.target == "\u001b]0;title\u0007")' \
    ferry ls --json $url/tree
iconv -f UTF-8 -t UTF-16 <<<"$stdout" >/dev/null
expect_json '.name_escaped == "localhost:/tree/%FF%FE"' ferry stat --json $'localhost:/tree/\xff\xfe'

on_terminal() {
    script --quiet --command "$1" /dev/null </dev/null | tr -d '\r'
}

for command in ls 'ls -l' 'ls --json' stat; do
    shown=$(on_terminal "ferry $command $url/tree $url/tree/link $url/tree/%1B%5B31mred")
    [[ $shown == *red* && $shown != *[$'\e\a\xff\x9b']* ]] || fail "$command showed: ${shown@Q}"
done
# What a terminal shows can be pasted into a shell.
eval "pasted=($(on_terminal "ferry ls $url/tree"))"
# shellcheck disable=SC2154
expect_equal "$(printf '%s\n' "${pasted[@]}")" "$(ls tree)"
expect_error 'gone\\n\\x1b\[2J' ferry cat $'localhost:/gone\n\e[2J'

# A long copy shows its progress there, and takes the line away again.
truncate -s 1T export/endless
background script --quiet --flush --command "echo \$\$ >pid; exec ferry cp $url/endless ." screen \
    </dev/null >/dev/null
wait_until grep -Eqs '0 of 1 file, .* of 1.00 TiB, .*B/s, .* left' screen
kill -TERM "$(<pid)"
reap $!
expect_match "$(<screen)" $'\r\e\\[Kferry: interrupted'

ferry rm -r $url/tree
expect_equal "$(ls -A export)" endless
stop_server
