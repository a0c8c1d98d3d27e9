#!/bin/bash
# The file exerciser on each device, while links fail and the server is killed. FERRY_TEST_SEED,
# FERRY_TEST_OPERATIONS, FERRY_TEST_FAULTS and FERRY_TEST_DEVICE change the run.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"
mkdir export

for device in ${FERRY_TEST_DEVICE:-${devices[@]}}; do
    case $device in
    shm) route=("$url/") ;;
    iwarp) route=(-r 7000:127.0.0.1:20049 nfs://127.0.0.1:7000/) ;;
    *) route=(-r 7000:127.0.0.1:2049 nfs://127.0.0.1:7000/) ;;
    esac
    "$FERRY_BUILD/tests/exerciser" -d "$device" -s "${FERRY_TEST_SEED:-1}" -e export \
        -n "${FERRY_TEST_OPERATIONS:-4000}" -f "${FERRY_TEST_FAULTS:-40}" "${route[@]}" \
        -- ferry serve export --writable --threads 2 "${open_to_loopback[@]}"
done
