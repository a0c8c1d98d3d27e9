#!/usr/bin/env bash
# Ferry's client against an nfsd export with Linux's default, strict, options.
# shellcheck source=tests/lab/workloads.bash
. "$(dirname "$0")/workloads.bash"

need_root
add_adapter siw
start_nfsd rw,secure,root_squash
url=nfs://$guest_address/tmp/export
group=4242
member=(setpriv --groups "7,$group,9" ferry)
random_file secret 70001
guest "chmod 755 /tmp/export
    install -m 040 -g $group secret /tmp/export/secret
    install -d -m 070 -g $group /tmp/export/shared"

watch_handshakes
for device in iwarp tcp; do
    "${member[@]}" cat --device "$device" "$url/secret" | cmp - secret
    "${member[@]}" cp --quiet --device "$device" secret "$url/shared/$device"
    guest cmp secret "/tmp/export/shared/$device"
    expect_equal "$(guest stat -c %u "/tmp/export/shared/$device")" 65534

    # Squashed, root is nobody.
    expect_error 'Permission denied' setpriv --clear-groups ferry cat --device "$device" "$url/secret"
    expect_error 'Permission denied' "${member[@]}" cp --quiet --device "$device" secret "$url/new"

    # With no right to a reserved port, mountd refuses. The message gives the cause and both cures.
    expect_error 'port' setpriv --bounding-set -net_bind_service \
        "${member[@]}" cat --device "$device" "$url/secret"
    expect_match "$stderr" insecure
    expect_match "$stderr" 'root|CAP_NET_BIND_SERVICE'
done
expect_crc
