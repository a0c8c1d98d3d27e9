#!/usr/bin/env bash
# Ferry's NFSv4.1 client against Linux's nfsd: from the host over siw and TCP, and within the guest
# over rxe. The clients that must wait for a lease or a grace period do so together.
# shellcheck source=tests/lab/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/system/nfs4.bash
. "$root/tests/system/nfs4.bash"

url="nfs://$guest_address/?version=4.1"
lease=10

# These three run in the guest.

end_grace() {
    echo Y >/proc/fs/nfsd/v4_end_grace
}

restart_nfsd() {
    rpc.nfsd 0
    rpc.nfsd --grace-time 10 --lease-time 10 --rdma=20049 4
}

# nfsd keeps an expired client for as long as it is in nobody's way, unless it is told otherwise.
expire_clients() {
    local client
    for client in /proc/fs/nfsd/clients/*; do echo expire >"$client/ctl"; done
}

stage_on_host() {
    local device
    for device in iwarp tcp; do
        stage "$1" $device test_sessions $device "$url" "$2"
    done
}

add_adapter siw
start_nfsd
guest 'end_grace
    mkdir /tmp/export/inner
    mount -t tmpfs inner /tmp/export/inner
    exportfs -i -o rw,insecure,no_root_squash,no_subtree_check,fsid=1 192.0.2.0/24:/tmp/export/inner'

stage_on_host pause survives_a_pause
stage idle iwarp test_sessions iwarp "$url" survives_idling
background sleep $((lease + 2))
lease_over=$!

test_files iwarp "$url"
test_files tcp "$url"
test_sessions iwarp "$url" 'on_any_*'
test_sessions tcp "$url" 'on_*'

# The export is `/` to version 4 and /tmp/export to version 3, and another is mounted inside it.
random_file data 1048577
expect_version 4.1 data "nfs://$guest_address/inner/new"
expect_version 3 "nfs://$guest_address/tmp/export/inner/new" back
cmp data back
expect_version 4.1 data "nfs://$guest_address/new"
expect_version 3 data "nfs://$guest_address/tmp/export/newer"

reap $lease_over
resume idle
guest expire_clients
resume pause
expect_equal "$(guest ls /proc/fs/nfsd/clients)" "" # each client has taken its leave

stage_on_host restart survives_a_restart
guest restart_nfsd
resume restart

guest rpc.nfsd 0
add_adapter rxe
guest 'restart_nfsd; end_grace'
guest test_files verbs "'$url'"
stage restart verbs guest test_sessions verbs "'$url'" survives_a_restart
guest 'restart_nfsd; end_grace'
resume restart
