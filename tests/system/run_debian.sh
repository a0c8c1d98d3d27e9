#!/usr/bin/env bash
# Debian's own verbs programs, unmodified, over both carriers.
# shellcheck source=tests/system/run.bash
. "$(dirname "$0")/run.bash"

need ibv_devinfo rping ucmatose rdma_server rdma_client ib_send_bw fio fi_pingpong
second_host # libfabric passes over the loopback interface

expect_status 0 "${run[@]}" -- ibv_devinfo -v
expect_match "$stdout" 'ferry0.*transport:\s+iWARP.*PORT_ACTIVE'
expect_equal "$stderr" ""

# perftest PROGRAM OPTION...: it prints a row for 64 KiB, whose figures mean nothing on a busy host.
perftest() {
    local line="$* -R -F -s 65536 -n 200 -p PORT"
    pair "$line" "$line 127.0.0.1"
    expect_match "$(<client.log)" $'\n 65536 +200 '
}

for device in shm iwarp; do
    pair "rping -s -a 127.0.0.1 -p PORT -S 60000 -V" "rping -c -a 127.0.0.1 -p PORT -S 60000 -V -C 20"
    pair "rping -s -a ::1 -p PORT -V -q" "rping -c -a ::1 -p PORT -V -q -v -C 3"
    expect_match "$(<client.log)" "ping data: rdma-ping-2:"
    pair "ucmatose -p PORT -c 3 -m" "ucmatose -s 127.0.0.1 -p PORT -c 3 -m"
    expect_match "$(<client.log)" "return status 0"
    pair "rdma_server -p PORT" "rdma_client -p PORT"
    expect_match "$(<server.log)" "rdma_server: end 0"

    perftest ib_send_bw
    perftest ib_read_bw
    perftest ib_write_bw
    perftest ib_write_lat
    perftest ib_send_lat --events

    pair "fi_pingpong -p verbs -e msg -c -S 4096 -I 10 -B PORT" \
        "fi_pingpong -p verbs -e msg -c -S 4096 -I 10 -P PORT 127.0.0.1"
    expect_match "$(<client.log)" "4k +10 +=10"

    # Its sends have no flow control, so the server posts a receive for every one of them.
    job="fio --name=job --ioengine=rdma --port=PORT --bs=64k --size=2m"
    for verb in write read send; do
        pair "$job --rw=read --iodepth=32" "$job --rw=write --iodepth=4 --hostname=127.0.0.1 --verb=$verb"
        expect_match "$(<client.log)" "err= 0.*io=2048KiB"
    done
done

# Between two hosts it chooses iWARP by itself.
client_host=("${far[@]}")
pair "rping -s -a 0.0.0.0 -p PORT -S 60000 -V" "rping -c -a 192.0.2.1 -p PORT -S 60000 -V -C 20"

expect_status 1 "${run[@]}" -- ibv_ud_pingpong
expect_match "$stderr" "ferry: the iWARP device has no datagrams"
