#!/bin/bash
# A large copy takes little memory, and an idle server no CPU. FERRY_TEST_SIZE sets the size.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"
need /usr/bin/time

limit_kib=$((64 * 1024))
# A sanitizer keeps shadow memory, and blocks that were freed.
if grep -qE '__(a|t)san_init' "$FERRY_BUILD/ferry"; then
    export ASAN_OPTIONS=${ASAN_OPTIONS-}:quarantine_size_mb=1
    limit_kib=$((160 * 1024))
fi

# expect_small WHO KIB
expect_small() {
    echo "$1: $2 KiB at the peak"
    (($2 < limit_kib)) || fail "$1 took $2 KiB"
}

serve_export
head -c "${FERRY_TEST_SIZE:-256M}" <(yes 'some bytes to copy') >large
for device in "${devices[@]}"; do
    /usr/bin/time -f %M -o peak ferry cp --device "$device" large $url/
    expect_small "upload on $device" "$(<peak)"
    /usr/bin/time -f %M -o peak ferry cp --device "$device" $url/large back
    expect_small "download on $device" "$(<peak)"
    expect_same large back
    rm back export/large
done
expect_small server "$(awk '/^VmHWM/ { print $2 }' "/proc/$server_pid/status")"

# Ticks would show a spin, and switches a timer.
activity() {
    awk '/ctxt_switches/ { sum += $2 } END { print sum }' "/proc/$server_pid"/task/*/status
    awk '{ print $14, $15 }' "/proc/$server_pid/stat"
}

stays_asleep() {
    local before
    before=$(activity)
    sleep 1.2
    [[ $(activity) == "$before" ]]
}

# With a client connected, too.
mkfifo pipe
background ferry cp -q pipe $url/piped
exec 3>pipe
wait_until has_temporary export
wait_until stays_asleep
exec 3>&-
expect_end $! 0
stop_server
