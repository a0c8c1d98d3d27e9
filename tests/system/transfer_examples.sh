#!/usr/bin/env bash
# The examples of the transfer API do what their comments say.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"
private_network
examples=$FERRY_BUILD/examples

start_server "$examples/grant_and_fill" fill 7000
expect_equal "$("$examples/grant_and_fill" grant 7000)" "Hello, world! (by shm)"
reap "$server_pid"
expect_error "cannot connect to .*7000" "$examples/grant_and_fill" grant 7000

random_file input 100000
"$examples/poll_loop" <input >output
expect_same input output
