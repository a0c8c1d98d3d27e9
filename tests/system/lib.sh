# shellcheck shell=bash
# Sourced by every test script, which then runs in an empty temporary folder, $work, with the built
# `ferry` on its PATH and a private place to meet servers. When the script ends, the folder goes and
# the processes that it started with `background` or `serve` are killed.
#
# FERRY_BUILD names the build folder (build/ by default); $root is the source tree.
set -euo pipefail

script=$(realpath "$0")
script_arguments=("$@")
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
FERRY_BUILD=$(realpath "${FERRY_BUILD:-$root/build}")
work=$(mktemp -d -t ferry-test.XXXXXX)
export FERRY_BUILD FERRY_RUNTIME_DIR=$work/.run XDG_STATE_HOME=$work/.state
export PATH=$FERRY_BUILD:$PATH:/usr/sbin:/sbin LC_ALL=C
mkdir -m 700 "$FERRY_RUNTIME_DIR" "$XDG_STATE_HOME"
cd "$work"

children=()
exit_commands=()

clean_up() {
    # shellcheck disable=SC2034
    exit_status=$?
    local pid command
    set +e
    trap - ERR
    for command in "${exit_commands[@]}"; do eval "$command"; done
    for pid in "${children[@]}"; do
        kill -KILL "$pid"
        wait "$pid"
    done 2>/dev/null
    cd / && chmod -R u+rwX "$work" && rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 1' INT TERM
set -E
trap '((BASH_SUBSHELL)) || echo "FAILED: ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR

# at_exit 'SHELL LINE': runs the line when the script ends with $exit_status, latest first.
at_exit() {
    exit_commands=("$1" "${exit_commands[@]}")
}

fail() {
    echo "FAILED: ${script##*/}:${BASH_LINENO[-2]}: $*" >&2
    exit 1
}

skip() {
    echo "skipped: $*"
    exit 77
}

# need PROGRAM...: skips the test unless each is installed.
need() {
    local program
    for program; do
        command -v "$program" >/dev/null || skip "$program is not installed"
    done
}

need_root() {
    if ((EUID != 0)) || [[ ${FERRY_TEST_NETWORK-} == mapped ]]; then skip "needs root"; fi
}

# Starts the script again in a network namespace of its own, which holds only loopback, so that it
# may use any port. Call it first. An ordinary user becomes root of a user namespace.
private_network() {
    if [[ ${FERRY_TEST_NETWORK-} ]]; then
        ip link set lo up
        return
    fi
    need ip unshare
    local kind=real unshare=(unshare --net)
    ((EUID == 0)) || kind=mapped unshare+=(--map-root-user)
    "${unshare[@]}" true 2>/dev/null || skip "this user may not make a network namespace"
    clean_up
    FERRY_TEST_NETWORK=$kind exec "${unshare[@]}" bash "$script" "${script_arguments[@]}"
}

# After private_network: joins this namespace, as 192.0.2.1 on `near`, to a second one, 192.0.2.2.
# "${far[@]}" COMMAND runs a command there.
second_host() {
    background unshare --net sleep infinity
    local holder=$!
    wait_until grep -qx sleep "/proc/$holder/comm"
    far=(nsenter --target "$holder" --net)
    ip link add near type veth peer name far netns "$holder"
    ip address add 192.0.2.1/24 dev near
    ip link set near up
    "${far[@]}" sh -ec 'ip link set lo up; ip address add 192.0.2.2/24 dev far; ip link set far up'
}

# background COMMAND...: starts a process, $!, that does not outlive the script.
background() {
    "$@" &
    children+=($!)
}

# reap PID: waits for a background process, and returns its status.
reap() {
    local i
    for i in "${!children[@]}"; do
        [[ ${children[i]} != "$1" ]] || unset 'children[i]'
    done
    wait "$1"
}

# wait_until COMMAND...: tries until it succeeds, for at most $patience seconds.
wait_until() {
    local deadline=$((SECONDS + ${patience:-30}))
    until "$@"; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.02
    done
}

is_serving() {
    grep -q '^serving' "$server_log" && return
    kill -0 "$server_pid" 2>/dev/null || fail "the server did not start: $(<"$server_log")"
    return 1
}

# start_server COMMAND...: waits for its `serving` line. Sets $server_pid and $server_log.
start_server() {
    server_log=$(mktemp "$work/.server.XXXXXX")
    background "$@" >"$server_log" 2>&1
    server_pid=$!
    wait_until is_serving
}

# serve DIR [OPTION...]
serve() {
    start_server ferry serve "$@"
}

# stop_server [PID]: the server must end cleanly, which under a sanitizer also means without a leak.
stop_server() {
    local pid=${1:-$server_pid}
    kill -TERM "$pid"
    reap "$pid" || fail "the server ended with status $?: $(cat "$work"/.server.*)"
}

capture_has() {
    echo "$1" >/dev/udp/192.0.2.2/9
    grep -qsa "$1" "$capture"
}

# start_capture INTERFACE FILTER: records the traffic with 192.0.2.2 in the file $capture. The
# recorder starts late and writes late, so a datagram marks each end.
start_capture() {
    need dumpcap tshark
    capture=$(mktemp "$work/.capture.XXXXXX")
    background dumpcap -q -B 64 -i "$1" -f "udp port 9 or ($2)" -w - >"$capture" 2>"$capture.log"
    capture_pid=$!
    wait_until capture_has "start of capture"
}

stop_capture() {
    wait_until capture_has "end of capture"
    kill -TERM "$capture_pid"
    reap "$capture_pid" || fail "dumpcap failed: $(<"$capture.log")"
}

# decode TSHARK_OPTION...: reads the capture, whatever this user has set up for Wireshark.
decode() {
    WIRESHARK_CONFIG_DIR=$work/.wireshark tshark -n -r "$capture" -o tcp.try_heuristic_first:TRUE \
        "$@" 2> >(grep -v "^Running as user" >&2)
}

# random_file PATH SIZE: SIZE as for `head -c`.
random_file() {
    head -c "$2" /dev/urandom >"$1"
}

# expect_equal ACTUAL EXPECTED
expect_equal() {
    [[ $1 == "$2" ]] || fail "expected '$2', got '$1'"
}

# expect_match TEXT EXTENDED_REGEX
expect_match() {
    [[ $1 =~ $2 ]] || fail "expected a match for '$2', got '$1'"
}

# expect_same PATH PATH: files, or whole trees, with the same contents.
expect_same() {
    diff --recursive --brief --no-dereference "$1" "$2" >&2 || fail "$1 and $2 differ"
}

# expect_status STATUS COMMAND...: leaves what it printed in $stdout and $stderr.
expect_status() {
    local expected=$1 status=0
    shift
    "$@" >"$work/.stdout" 2>"$work/.stderr" || status=$?
    # shellcheck disable=SC2034
    stdout=$(tr -d '\0' <"$work/.stdout")
    stderr=$(<"$work/.stderr")
    ((status == expected)) || fail "$*: expected status $expected, got $status: $stderr"
}

# expect_error EXTENDED_REGEX COMMAND...: it fails with status 1 and one line that matches.
expect_error() {
    expect_status 1 "${@:2}"
    [[ $stderr != *$'\n'* ]] || fail "${*:2}: expected one line, got: $stderr"
    expect_match "$stderr" "$1"
}
