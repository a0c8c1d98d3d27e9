#!/usr/bin/env bash
# LNet on the verbs device: its tests over rxe, and the command between siw and the host.
# shellcheck source=tests/lab/lib.sh
. "$(dirname "$0")/lib.sh"

guest ip address add 192.0.2.3/24 dev eth0 # the tests' second node
add_adapter rxe
for name in lnet_protocol lnet_nodes lnet_strategies; do
    guest run_test "$name"
done

add_adapter siw
start_server ferry lnet serve "$host_address@o2ib" --allow "$guest_address"
for pattern in put get; do
    expect_match "$(guest ferry bench "$host_address@o2ib" --pattern $pattern --duration 0.1)" \
        "\(verbs, "
done
stop_server
