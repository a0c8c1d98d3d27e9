#!/usr/bin/env bash
# `ferry lnet`, `ferry bench NID` and the LNet example, on one host and between two.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"
private_network
need jq setpriv
second_host
nid=192.0.2.1@o2ib7

expect_error "cannot reach $nid: .*:987" ferry lnet ping $nid
start_server ferry lnet serve $nid --allow 192.0.2.1 192.0.2.2
expect_match "$(ferry lnet ping $nid)" "^$nid: round trip .*s \(shm\)
  0@lo +up
  $nid +up$"
expect_equal "$("${far[@]}" ferry lnet ping $nid --json |
    jq -c '[.device, .round_trip_seconds > 0, .interfaces[1]]')" \
    "[\"iwarp\",true,{\"nid\":\"$nid\",\"up\":true}]"
expect_error "check that it has this very NID" "${far[@]}" ferry lnet ping 192.0.2.1@o2ib
for pattern in put get ping; do
    "${far[@]}" ferry bench $nid --pattern $pattern --size 64k --duration 0.05 --json |
        jq -e ".pattern == \"$pattern\" and .operations > 0 and .agreed_depth == 8" >/dev/null
done
stop_server

# Only the hosts in --allow get an answer, by any device.
start_server ferry lnet serve $nid --allow 198.51.100.0/24 --port 7000
expect_error "allows ours" ferry lnet ping $nid --port 7000
expect_error "cannot reach $nid" "${far[@]}" ferry lnet ping $nid --port 7000
stop_server

# shm goes by the port alone, so `auto` has to pass over a node that has another address.
start_server ferry lnet serve 127.0.0.2@o2ib --allow 127.0.0.0/8
first=$server_pid
start_server ferry lnet serve 127.0.0.3@o2ib --allow 127.0.0.0/8 --device iwarp
expect_match "$(ferry lnet ping 127.0.0.3@o2ib)" "\(iwarp\)"
stop_server
stop_server "$first"

expect_error "port 987 needs root or CAP_NET_BIND_SERVICE" \
    setpriv --bounding-set -net_bind_service ferry lnet serve $nid --allow 192.0.2.2
expect_error "192.0.2.2@o2ib is not this host's" ferry lnet serve 192.0.2.2@o2ib --allow 192.0.2.2

while read -r words line; do
    # shellcheck disable=SC2086
    expect_status 2 ferry $line
    expect_match "$stderr" "$words"
done <<EOF
ADDRESS@o2ib lnet ping 192.0.2.1
o2ib.NID lnet ping 192.0.2.1@tcp
needs.--allow lnet serve $nid
ping.or.serve lnet pong $nid
only.for.lnet.serve lnet ping $nid --port 0
for.a.NID bench $nid --pattern read
at.most.1 bench $nid --size 2m
EOF

mailbox=$FERRY_BUILD/examples/lnet_mailbox
start_server "$mailbox" offer 127.0.0.1@o2ib 7000
expect_equal "$("$mailbox" post 127.0.0.1@o2ib 7000 'Hello, world!')" "Hello, world!"
reap "$server_pid"
expect_match "$(<"$server_log")" "PUT of 13 bytes by 127.0.0.1@o2ib.GET of 8192 bytes"
