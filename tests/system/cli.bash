# shellcheck shell=bash disable=SC2034,SC2154
# What the tests of the command share. Source it after lib.sh, in a private network.

url=nfs://localhost
devices=(shm iwarp tcp)
open_to_loopback=(--listen 127.0.0.1 --allow 127.0.0.1)

# Serves ./export, writable, on every device.
serve_export() {
    mkdir -p export
    serve export --writable "${open_to_loopback[@]}" "$@"
}

# temporaries FOLDER: the files that a copy has not yet renamed.
temporaries() {
    find "$1" -name '.ferry-*' "${@:2}"
}

has_temporary() {
    [[ $(temporaries "$@") ]]
}

expect_no_litter() {
    expect_equal "$(temporaries .)" ""
}

# expect_mode PATH OCTAL
expect_mode() {
    expect_equal "$(stat -c %a "$1")" "$2"
}

# expect_misuse EXTENDED_REGEX COMMAND...: status 2, and one line that matches.
expect_misuse() {
    expect_status 2 "${@:2}"
    [[ $stderr != *$'\n'* ]] || fail "${*:2}: expected one line, got: $stderr"
    expect_match "$stderr" "$1"
}

# expect_json FILTER COMMAND...: the command's output makes the jq filter true.
expect_json() {
    expect_status 0 "${@:2}"
    jq -e "$1" <<<"$stdout" >/dev/null || fail "${*:2}: expected $1, got: $stdout"
}

# expect_end PID STATUS
expect_end() {
    local status=0
    reap "$1" 2>/dev/null || status=$?
    expect_equal "$status" "$2"
}

kill_server() {
    kill -KILL "$server_pid"
    expect_end "$server_pid" 137
}

# attributes FOLDER [FIND_FORMAT]: a line for all that is in it, by default with type and mode.
attributes() {
    find "$1" -printf "%P ${2:-%y %m %l}\n" | sort
}
