#!/usr/bin/env bash
# Ferry's iwarp device, on the host, against Ferry's verbs device on siw, in both roles.
# shellcheck source=tests/lab/workloads.bash
. "$(dirname "$0")/workloads.bash"

add_adapter siw
make_odd_files
watch_handshakes

mkdir export
serve export --writable --device iwarp --listen "$host_address" --allow "$guest_address"
guest round_trip verbs auto "nfs://$host_address/copy"
expect_same odd export/copy
stop_server

guest mkdir /tmp/export
guest_serve /tmp/export --writable --device verbs --listen "$guest_address" --allow "$host_address"
round_trip iwarp auto "nfs://$guest_address/copy"
guest expect_same odd /tmp/export/copy
stop_guest_server

expect_crc
