#!/usr/bin/env bash
# `ferry run` itself, and the corners of verbs that Debian's programs do not reach.
# shellcheck source=tests/system/run.bash
. "$(dirname "$0")/run.bash"

need cc nm ldd
cp "$FERRY_BUILD/tests/verbs_user" bin

for device in shm iwarp; do
    expect_status 0 "${run[@]}" --device "$device" -- bin/verbs_user
    expect_equal "$(grep ^ferry: <<<"$stderr")" "\
ferry: the iWARP device has no immediate data: follow a write with a send
ferry: the iWARP device has no atomic operations
ferry: a message found no receive posted, and iWARP has no retry: post receives sooner
ferry: the iWARP device has no datagrams, nor any queue pairs but reliable connected ones
ferry: iWARP connects only through the connection manager, librdmacm (perftest needs -R)
ferry: a completion queue of 256 has overrun: enlarge it, or poll it sooner"

    expect_status 0 "${run[@]}" --device "$device" --strict --verbose -- bin/verbs_user strict
    expect_match "$stderr" "a remote write of 1 bytes at 0x1000: key 0x[0-9a-f]+ does not allow that"
    expect_match "$stderr" "a remote write of 8 bytes at 0x[0-9a-f]+: that is outside key 0x[0-9a-f]+, which has 8 at"
    expect_match "$stderr" "the remote write right that iWARP needs of a read's sink"
done

# Arguments, exit status and signals are the program's own.
expect_status 0 ferry run printf '%s ' --help -x
expect_equal "$stdout" "--help -x "
expect_status 42 ferry run -- sh -c 'exit 42'
cc -fsanitize=address -x c - -o bin/sanitized <<<'int main(void) { return 43; }'
expect_status 43 ferry run -- bin/sanitized
expect_status 127 ferry run -- ./missing
expect_match "$stderr" "cannot run './missing'"
expect_status 2 ferry run --device tcp -- true
background ferry run -- sleep 60
wait_until grep -qx sleep "/proc/$!/comm"
kill -USR2 $!
expect_status $((128 + $(kill -l USR2))) reap $!

# It needs neither real library, exports only their symbols, and leaves them none that takes a device.
symbols() {
    nm --dynamic --defined-only "$@" | awk '$2 == "T" && $3 ~ /@@/ { print $3 }' | sort
}
mapfile -t real < <(ldd bin/verbs_user | awk '/libibverbs|librdmacm/ { print $3 }')
expect_equal "$(ldd bin/libferry-preload.so | grep -E 'verbs|rdmacm')" ""
expect_equal "$(comm -23 <(symbols bin/libferry-preload.so) <(symbols "${real[@]}"))" ""
expect_equal "$(comm -13 <(symbols bin/libferry-preload.so) <(symbols "${real[@]}") |
    grep -E '^_?(ibv|rdma)_' | grep -vE 'PRIVATE|_str@|_rate_|_kern@|fork_range|sysfs')" ""

rm bin/libferry-preload.so
expect_error "cannot find libferry-preload.so" bin/ferry run -- true
