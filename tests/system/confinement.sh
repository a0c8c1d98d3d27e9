#!/bin/bash
# Client and server each in a container, with all that containers take away, on one CPU.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"
need prlimit setpriv taskset jq
unshare --mount --pid --fork --mount-proc true 2>/dev/null || skip "this user may not make a container"
export ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0 # LeakSanitizer needs ptrace

cpu=$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
# shellcheck disable=SC2016
container=(unshare --mount --ipc --pid --fork --kill-child --mount-proc
    sh -ec 'mount -t tmpfs -o size=4k none /dev/shm; exec "$@"' sh
    taskset -c "$cpu" prlimit --memlock=0 setpriv --inh-caps=-all --bounding-set=-all
    "$FERRY_BUILD/tests/confine" ferry)

mkdir export
random_file big 9M
start_server "${container[@]}" serve export --writable "${open_to_loopback[@]}"

round_trip() {
    expect_json ".device == \"$1\"" "${@:3}" cp --json --device "$2" big $url/
    "${@:3}" cp -q --device "$2" $url/big back
    expect_same big back
    rm back export/big
}

for device in "${devices[@]}"; do
    round_trip "$device" "$device" "${container[@]}"
done
# With no network in common, the folder is all that they share.
round_trip shm auto unshare --net "${container[@]}"
expect_error 'cannot connect' env FERRY_RUNTIME_DIR="$work" unshare --net "${container[@]}" ls $url/
