#!/usr/bin/env bash
# Programs under `ferry run` on the host, against the same ones on the guest's siw, in both roles.
[[ -z ${FERRY_SANITIZE-} ]] || { echo "skipped: a sanitizer's library cannot be preloaded" && exit 77; }
# shellcheck source=tests/lab/lib.sh
. "$(dirname "$0")/lib.sh"

need rping ucmatose ss
add_adapter siw

is_listening() {
    [[ $(ss -Hltn "sport = $1") ]]
}

guest_is_listening() {
    guest "grep -q ':$(printf %04X "$1") 00000000:0000 0A' /proc/net/tcp" >/dev/null
}

# With -V the client compares what the server has read and written back with what it offered.
rping=(rping -V -S 20000 -C 10)

background ferry run -- "${rping[@]}" -s -a "$host_address" -p 7001
server=$!
wait_until is_listening 7001
guest "timeout 60 ${rping[*]} -c -v -a $host_address -p 7001 | cut -c-40" >guest.log
reap "$server"
expect_match "$(<guest.log)" "ping data: rdma-ping-9:"

background guest "timeout 60 ${rping[*]} -s -a $guest_address -p 7002"
server=$!
wait_until guest_is_listening 7002
expect_status 0 timeout 60 ferry run -- "${rping[@]}" -c -v -a "$guest_address" -p 7002
reap "$server"
expect_match "$stdout" "ping data: rdma-ping-9:"

# This server speaks first, though siw gives it no sign of readiness.
background ferry run -- ucmatose -p 7003
server=$!
wait_until is_listening 7003
guest "timeout 60 ucmatose -s $host_address -p 7003"
reap "$server"
