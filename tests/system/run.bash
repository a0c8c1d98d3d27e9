# shellcheck shell=bash
# Sourced by the tests of `ferry run`. They get a network of their own, and an ordinary user.
# shellcheck source=tests/system/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

[[ -z ${FERRY_SANITIZE-} ]] || skip "a sanitizer's library cannot be preloaded into other programs"
need ss setpriv timeout
private_network

# The build folder may be closed to that user.
mkdir bin
cp "$FERRY_BUILD"/{ferry,libferry-preload.so} bin
chmod -R a+rwX "$work"
unset FERRY_RUNTIME_DIR
run=(timeout -s KILL 40 "$work/bin/ferry" run)
[[ $FERRY_TEST_NETWORK == mapped ]] || run=(setpriv --reuid 65534 --regid 65534 --clear-groups "${run[@]}")

is_listening() {
    [[ $(ss -Hltn "sport = $1") ]] && return
    kill -0 "$server_pid" 2>/dev/null || fail "the server did not start: $(<server.log)"
    return 1
}

# pair 'SERVER LINE' 'CLIENT LINE': both succeed over $device, on a fresh port that stands in for
# PORT. What they print is left in server.log and client.log.
port=7000 device=shm client_host=()
pair() {
    local server client options=(--verbose)
    ((++port))
    read -ra server <<<"${1//PORT/$port}"
    read -ra client <<<"${2//PORT/$port}"
    [[ $device == shm || ${#client_host[@]} -gt 0 ]] || options+=(--device "$device")
    background "${run[@]}" "${options[@]}" -- "${server[@]}" >server.log 2>&1
    server_pid=$!
    wait_until is_listening "$port"
    "${client_host[@]}" "${run[@]}" "${options[@]}" -- "${client[@]}" >client.log 2>&1 ||
        fail "$device: $2: status $?: $(tail -n 20 client.log server.log)"
    reap "$server_pid" || fail "$device: $1: status $?: $(tail -n 20 server.log)"
    expect_match "$(<client.log)" "connected to .* by $device"
}
