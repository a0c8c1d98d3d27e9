#!/usr/bin/env bash
# Ferry's verbs device on rxe, all within the guest: against Linux's client, then Linux's nfsd.
# shellcheck source=tests/lab/workloads.bash
. "$(dirname "$0")/workloads.bash"

add_adapter rxe
make_odd_files
make_source_tree

guest fill_export /tmp/served
guest_serve /tmp/served --writable --device verbs --listen "$guest_address" --allow "$guest_address"
guest use_mount rdma "$guest_address"
guest check_results /tmp/served/rdma
stop_guest_server

start_nfsd
for strategy in window register bounce global auto; do
    guest round_trip verbs "$strategy" "nfs://$guest_address/tmp/export/$strategy"
    guest expect_same odd "/tmp/export/$strategy"
done
