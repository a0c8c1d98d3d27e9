#!/usr/bin/env bash
# Linux's client mounts `ferry serve` on the host: over siw with CRCs, and over TCP.
# shellcheck source=tests/lab/workloads.bash
. "$(dirname "$0")/workloads.bash"

add_adapter siw
make_odd_files
make_source_tree
fill_export export

watch_handshakes
serve export --writable --listen "$host_address" --allow "$guest_address"
for protocol in rdma tcp; do
    guest use_mount "$protocol" "$host_address"
    check_results "export/$protocol"
done
stop_server
expect_crc
