#!/bin/bash
# The block server and its client, with more clients at once than the server has threads.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"

PATH=$FERRY_BUILD/examples:$PATH
size=2500001
clients=6

truncate -s $((clients * size)) disk
start_server block_server disk 0
port=$(awk '/^serving/ { print $NF }' "$server_log")

write_part() {
    block_client localhost "$port" write $(($1 * size)) <"part$1"
}

writers=()
for ((i = 0; i < clients; i++)); do
    random_file "part$i" $size
    background write_part "$i"
    writers+=($!)
done
for pid in "${writers[@]}"; do reap "$pid"; done

cat part* >expected
expect_same disk expected
block_client localhost "$port" read 0 $((clients * size)) >copy
expect_same copy expected

expect_error "cannot decode the arguments" block_client localhost "$port" read $((clients * size)) 1
stop_server
