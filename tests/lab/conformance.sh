#!/usr/bin/env bash
# The device, conformance and failure tests on the verbs device, over rxe and over siw.
# shellcheck source=tests/lab/lib.sh
. "$(dirname "$0")/lib.sh"

# run_test NAME [WRAPPER...], in the guest. It shows a program's output only if that fails.
run_test() {
    FERRY_TEST_ADAPTER=$guest_address "${@:2}" "$FERRY_BUILD/tests/test_$1" >/tmp/output 2>&1 || {
        grep -vE '^\[ +(RUN|OK|SKIPPED) +\]' /tmp/output
        return 1
    }
    echo "$1: $(grep -c ' OK \]' /tmp/output) passed"
}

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
