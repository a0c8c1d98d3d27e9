#!/usr/bin/env bash
# Ferry's client, on the host, against Linux's nfsd: over siw with CRCs, and over TCP.
# shellcheck source=tests/lab/workloads.bash
. "$(dirname "$0")/workloads.bash"

add_adapter siw
start_nfsd
make_odd_files
url=nfs://$guest_address/tmp/export

check_commands() {
    local on=(--device "$1") folder=$url/$1
    expect_equal "$(ferry ls "${on[@]}" "$folder")" "$(ls odd)"
    ferry mv "${on[@]}" "$folder/4097" "$folder/moved"
    guest ln -s moved "/tmp/export/$1/link"
    ferry cat "${on[@]}" "$folder/link" | cmp - odd/4097
    expect_error 'No such file' ferry cat "${on[@]}" "$folder/4097"
    ferry rm -r "${on[@]}" "$folder"
    guest test ! -e "/tmp/export/$1"
}

watch_handshakes
for device in iwarp tcp; do
    round_trip "$device" auto "$url/$device"
    guest expect_same odd "/tmp/export/$device"
    check_commands "$device"
    for program in test_file_io test_file_names; do
        FERRY_TEST_URL=$url FERRY_TEST_DEVICE=$device "$FERRY_BUILD/tests/$program"
    done
done
expect_crc

# Left to choose, it takes RDMA.
expect_match "$(ferry cp --json odd/4097 "$url")" '"device": ?"iwarp"'
