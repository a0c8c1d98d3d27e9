#!/bin/bash
# Many clients at once are all served, and cost little once idle. FERRY_TEST_CLIENTS says how many.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"
need prlimit

clients=${FERRY_TEST_CLIENTS:-200}
limit_kib=256
ulimit -n $((2 * clients + 200)) 2>/dev/null || skip "this user may not open enough descriptors"

# resident PID: in KiB.
resident() {
    awk '/^VmRSS/ { print $2 }' "/proc/$1/status"
}

is_served() {
    grep -q "^served $clients" report && return
    kill -0 "$crowd" 2>/dev/null || fail "a client failed"
    return 1
}

is_small() {
    (($(resident "$server_pid") < clients * limit_kib && $(resident "$crowd") < clients * limit_kib))
}

for device in "${devices[@]}"; do
    serve_export
    background "$FERRY_BUILD/tests/crowd" $url/ "$device" "$clients" >report
    crowd=$!
    patience=160 wait_until is_served
    # A sanitizer keeps shadow memory, and blocks that were freed.
    [[ ${FERRY_SANITIZE-} ]] || wait_until is_small
    echo "$device: KiB for each of $clients: $(($(resident "$server_pid") / clients)) in the server," \
        "$(($(resident "$crowd") / clients)) in the client"
    stop_server
    kill "$crowd"
    expect_end "$crowd" 143
    rm -r export
done
