#!/bin/bash
# Memory grows no faster than a folder. FERRY_TEST_ENTRIES lists its sizes; times are only shown.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"
need /usr/bin/time
[[ -z ${FERRY_SANITIZE-} ]] || skip "a sanitizer distorts the use of memory"

declare -A first_peak

server_ticks() {
    awk '{ print $14 + $15 }' "/proc/$server_pid/stat"
}

# in_step WHAT KIB: no more for each entry than in the smallest folder.
in_step() {
    : "${first_peak[$1]:=$2}" "${first_entries:=$entries}"
    (($2 * first_entries <= first_peak[$1] * entries)) || fail "$1 took $2 KiB for $entries entries"
}

measure() {
    local before user system peak
    before=$(server_ticks)
    /usr/bin/time -f '%U %S %M' -o usage ferry "$@" >output
    read -r user system peak <usage
    echo "$entries entries, $1: $user + $system s and $peak KiB;" \
        "server $((($(server_ticks) - before) * 1000 / $(getconf CLK_TCK))) ms"
    in_step "$1" "$peak"
}

for entries in ${FERRY_TEST_ENTRIES:-1000 5000}; do
    mkdir -p export/folder
    (cd export/folder && seq -f 'entry-%07.0f' "$entries" | xargs touch)
    serve_export
    measure ls -l $url/folder
    expect_equal "$(grep -c entry- output)" "$entries"
    measure cp -qr $url/folder copy
    expect_equal "$(find copy -type f | wc -l)" "$entries"
    measure rm -r $url/folder
    expect_equal "$(ls -A export)" ""
    peak=$(awk '/^VmHWM/ { print $2 }' "/proc/$server_pid/status")
    echo "$entries entries: the server took $peak KiB"
    in_step serve "$peak"
    stop_server
    rm -r copy
done
