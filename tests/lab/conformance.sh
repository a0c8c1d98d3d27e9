#!/usr/bin/env bash
# The device, conformance and failure tests on the verbs device, over rxe and over siw.
# shellcheck source=tests/lab/lib.sh
. "$(dirname "$0")/lib.sh"

for adapter in rxe siw; do
    echo "On $adapter:"
    add_adapter "$adapter"
    for name in device device_verbs conformance conformance_promise conformance_unrevoked failures \
        rpc_calls rpc_faults rpc_public; do
        guest run_test "$name"
    done
    # With the limit on locked memory that most users have.
    guest FERRY_TEST_VARIANT=auto run_test failures \
        prlimit --memlock=8388608 setpriv --bounding-set -ipc_lock
done
