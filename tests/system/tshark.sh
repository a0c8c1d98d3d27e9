#!/usr/bin/env bash
# Wireshark, which shares no code with Ferry, decodes every layer of its traffic between two hosts.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"
private_network
second_host

# Wireshark joins the frames of a Send wrongly when one TCP segment holds several Sends. So it is told
# not to join them, and frames are made large enough that there is no need.
ip link set near mtu 9000
"${far[@]}" ip link set far mtu 9000
options=(-2 -o tcp.reassemble_out_of_order:TRUE -o iwarp_ddp_rdmap.reassemble_iwarp_rdma_send:FALSE)

mkdir export files back
for size in 0 3 4097 300001; do random_file "files/$size" "$size"; done
start_server "${far[@]}" ferry serve export --writable --listen 192.0.2.2 --allow 192.0.2.1
url=nfs://192.0.2.2

start_capture near 'tcp port 20049'
ferry mkdir --device iwarp "$url/folder"
# One at a time, since Wireshark follows only one chunk in a packet.
for file in files/*; do
    ferry cp --quiet --device iwarp "$file" "$url/folder"
    ferry cp --quiet --device iwarp "$url/folder/${file##*/}" back
done
ferry ls --device iwarp -l "$url/folder" >/dev/null
ferry rm --device iwarp -r "$url/folder"
stop_capture
stop_server
expect_same files back

expect_equal "$(decode "${options[@]}" -Y '_ws.malformed || _ws.unreassembled || _ws.expert.severity == error')" ""
decode "${options[@]}" -V >decoded

count() {
    grep -cE "$1" decoded || true
}

# Every frame has a good CRC, and every Send is an RPC-over-RDMA message.
frames=$(count '^iWARP Direct Data Placement')
expect_equal "$(count 'CRC check: .*Good CRC32')" "$frames"
expect_equal "$(count 'ULPDU length:')" "$frames"
expect_equal "$(count '^RPC over RDMA')" "$(count 'OpCode: Send')"

for expected in 'Request frame header' 'Reply frame header' \
    'OpCode: '{Write,'Read Request','Read Response','Send with Invalidate'} \
    '^Mount Service' '^Network File System, '{LOOKUP,CREATE,WRITE,READ,READDIRPLUS,REMOVE}' '{Call,Reply} \
    'WRITE Call.* Len: 300001' 'READ Reply.* Len: 300001'; do
    (($(count "$expected") > 0)) || fail "tshark saw no '$expected'"
done
