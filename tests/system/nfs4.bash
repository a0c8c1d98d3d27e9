# shellcheck shell=bash
# What the tests against other people's NFS servers share.

# test_files DEVICE URL
test_files() {
    local program
    for program in test_file_io test_file_names; do
        FERRY_TEST_DEVICE=$1 FERRY_TEST_URL=$2 "$FERRY_BUILD/tests/$program"
    done
}

# test_sessions DEVICE URL PATTERN: see programs/nfs4_sessions.c.
test_sessions() {
    FERRY_TEST_DEVICE=$1 FERRY_TEST_URL=$2 "$FERRY_BUILD/tests/nfs4_sessions" "$3"
}

declare -A staged=()

# stage STAGE DEVICE COMMAND...: starts a `survives_` test, and waits until it is ready.
stage() {
    rm -f "$1" "$1.$2"
    background "${@:3}"
    staged[$1]+=" $!"
    wait_until test -e "$1.$2"
}

# resume STAGE: lets those tests go on, and waits for their success.
resume() {
    local pid
    touch "$1"
    for pid in ${staged[$1]}; do
        reap "$pid" || fail "a client did not survive the $1"
    done
    unset "staged[$1]"
}

# expect_version VERSION FERRY_CP_ARGUMENT...
expect_version() {
    expect_match "$(ferry cp --json "${@:2}")" "\"nfs_version\": ?\"$1\""
}
