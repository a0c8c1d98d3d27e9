#!/bin/bash
# Each failure gives one clear line and a failing status, and loses nothing.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"
mkdir export
echo old | tee old kept >export/kept
random_file big 3M
truncate -s 1T export/endless
mkfifo pipe

expect_nothing_lost() {
    expect_same old kept
    expect_same old export/kept
    expect_no_litter
}

# Starts an upload that has written some data, and waits for more on descriptor 3.
start_upload() {
    background ferry cp "$@" pipe $url/kept 2>errors
    client=$!
    exec 3>pipe
    cat big >&3
    wait_until has_temporary export -size +2M
}

start_download() {
    background ferry cp "$@" $url/endless kept 2>errors
    client=$!
    wait_until has_temporary . -path './.ferry-*'
}

expect_client_error() {
    expect_end "$client" 1
    expect_equal "$(wc -l <errors)" 1
    expect_match "$(<errors)" "$1"
}

expect_error 'cannot connect.*refused' ferry cp $url/a $url/b .
for device in "${devices[@]}"; do
    on=(--device "$device")
    expect_error 'cannot connect' ferry cp "${on[@]}" $url/kept kept

    serve export "${open_to_loopback[@]}"
    expect_error "'$url/kept'.*read-only" ferry cp "${on[@]}" big $url/kept
    stop_server

    serve_export
    expect_error "'$url/absent': No such file" ferry cp "${on[@]}" $url/absent kept
    expect_error "'absent': No such file" ferry cp "${on[@]}" absent $url/kept
    for signal in INT=130 TERM=143; do
        start_download "${on[@]}"
        kill "-${signal%=*}" "$client"
        expect_end "$client" "${signal#*=}"
        start_upload "${on[@]}"
        kill "-${signal%=*}" "$client"
        expect_end "$client" "${signal#*=}"
        exec 3>&-
        expect_nothing_lost
    done

    start_download "${on[@]}" --timeout 1
    kill_server
    expect_client_error "cannot read '$url/endless'"
    expect_nothing_lost

    # A pipe cannot be read again, so writes that a restart lost fail the copy.
    serve_export
    start_upload "${on[@]}"
    kill_server
    serve_export 3>&-
    exec 3>&-
    expect_client_error "cannot write '$url/kept'.*restarted"
    expect_nothing_lost
    stop_server
done

# A file can be, so its copy starts again. The client is held while the server restarts.
serve_export
head -c 128M /dev/zero >large
background ferry cp -q large $url/large
client=$!
until has_temporary export -size +16M || [[ -e export/large ]]; do :; done
kill -STOP "$client" 2>/dev/null || true
kill_server
temporaries export -exec truncate -s 0 {} +
serve_export
kill -CONT "$client" 2>/dev/null || true
expect_end "$client" 0
expect_same large export/large

# A restart loses the server's cache of replies, so requests that are sent again meet their own work.
mkdir -p tree/{1..20}
touch tree/{1..20}/{1..30}
background ferry cp -qr tree $url/
client=$!
for count in 20 150 300 450; do
    until (($(find export -path 'export/tree/*' 2>/dev/null | wc -l) > count)) ||
        ! kill -0 "$client" 2>/dev/null; do :; done
    kill_server
    serve_export
done
expect_end "$client" 0
diff -r tree export/tree

# With many files in flight there is still one line, and no litter.
mkdir export/many
truncate -s 1T export/many/{1..100}
start_tree() {
    background ferry cp -r "$@" $url/many . 2>errors
    client=$!
    wait_until has_temporary . -path './many/*'
}
start_tree
kill -INT "$client"
expect_end "$client" 130
expect_equal "$(ls -A many)" ""
start_tree --timeout 1
kill_server
expect_client_error "'$url/many"
expect_equal "$(ls -A many)" ""
serve_export

# A reader that pauses for longer than the timeout is no failure.
ferry cat --timeout 1 $url/large | (sleep 1.5 && cmp - large)

# A server that has stopped answering holds up neither a deadline nor an interrupt for long.
start_download
kill -STOP "$server_pid"
expect_error 'cannot connect|time' ferry ls --timeout 0.3 $url/
kill -INT "$client"
expect_end "$client" 130
kill -CONT "$server_pid"
expect_error 'File too large' prlimit --fsize=1000000 ferry cp $url/large kept
expect_nothing_lost

# With the server dead, only the temporary that could not be removed is left.
start_upload --timeout 1
kill_server
exec 3>&-
expect_client_error "cannot write '$url/kept'"
temporaries export -delete
expect_nothing_lost

serve export --listen 127.0.0.1 --allow 192.0.2.0/24
for device in iwarp tcp; do
    expect_error 'allow' ferry cp --device "$device" $url/kept kept
done
stop_server
