# shellcheck shell=bash
# What the lab's NFS tests do over each kind of link. Most of it runs on either machine.

# shellcheck source=tests/lab/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

# Sizes on each side of XDR's padding, the inline thresholds, a page and the largest READ.
make_odd_files() {
    local size
    mkdir odd
    for size in 0 1 2 3 5 1023 3900 3947 3997 4095 4096 4097 4098 4099 65537 262143 1048577 3145731; do
        random_file "odd/$size" "$size"
    done
}

# expect_copy DEVICE STRATEGY ARGUMENT...: `ferry cp` succeeds, and used what it was told to.
expect_copy() {
    local report
    report=$(ferry cp --json --device "$1" --registration "$2" "${@:3}")
    expect_match "$report" "\"device\": ?\"$1\""
    expect_match "$report" '"nfs_version": ?"?3'
    [[ $2 == auto ]] || expect_match "$report" "\"registration\": ?\"$2\""
}

# round_trip DEVICE STRATEGY URL: copies the odd files into a new folder there, and back.
round_trip() {
    local back names=(odd/*)
    back=$(mktemp -d)
    ferry mkdir --device "$1" "$3"
    expect_copy "$1" "$2" "${names[@]}" "$3"
    expect_copy "$1" "$2" "${names[@]/#odd/$3}" "$back"
    expect_same odd "$back"
    rm -r "$back"
}

# Records how each iWARP connection begins, for expect_crc. "MPA " starts a Request or a Reply.
watch_handshakes() {
    start_capture tap0 'tcp[(tcp[12] >> 4) * 4 : 4] = 0x4d504120'
}

# The Reply settles it: siw uses CRCs exactly when that has the flag.
expect_crc() {
    stop_capture
    expect_match "$(decode -Y iwarp_mpa.rep -T fields -e iwarp_mpa.crc_flag | sort -u)" '^(1|True)$'
}

# What use_mount needs: this project's source, as an archive.
make_source_tree() {
    tar -C "$root" --owner=0 --group=0 -cf tree.tar include src tests scripts dev
}

# fill_export DIR: what the server has before a client comes.
fill_export() {
    mkdir -p "$1/many"
    cp odd/3145731 "$1/big"
    seq -f "$1/many/a-name-long-enough-to-fill-many-replies-%04.0f" 1500 | xargs touch
}

# mount_ferry rdma|tcp ADDRESS: Linux's client mounts that `ferry serve` on /mnt.
mount_ferry() {
    local port=2049
    [[ $1 == tcp ]] || port=20049
    mount.nfs "$2:/" /mnt -o "vers=3,proto=$1,port=$port,mountproto=tcp,mountport=2049,nolock,retry=0"
    expect_match "$(grep ' /mnt nfs ' /proc/mounts)" ",proto=$1,"
}

check_direct_io() {
    local size range
    for size in 1 3 3997 4097 4098 4099 65537 1048579; do
        range=("bs=$size" count=2 skip=1 status=none)
        dd if=/mnt/big of=/tmp/direct iflag=direct "${range[@]}"
        dd if=odd/3145731 "${range[@]}" | cmp - /tmp/direct
        dd if=/tmp/direct of="$1/direct" oflag=direct "bs=$size" status=none
        dd if="$1/direct" iflag=direct bs=1M status=none | cmp - /tmp/direct
    done
}

check_names() (
    local target
    target=$(printf 'far/%.0s' {1..250}) # too long to travel inline with a small threshold
    cd "$1" || exit
    echo first >a
    echo second >b
    ln a hard
    ln -s "$target" soft
    mkdir folder
    mv a folder/moved
    mv folder renamed
    echo third >c
    mv c b
    rmdir renamed 2>/dev/null && fail "removed a folder that holds a file"
    echo 2 >/proc/sys/vm/drop_caches
    expect_equal "$(readlink soft)" "$target"
)

# use_mount rdma|tcp ADDRESS: in the guest, works in a new folder named after the protocol.
use_mount() {
    local folder=/mnt/$1
    mount_ferry "$@"
    mkdir -p "$folder/tree"
    tar -C "$folder/tree" -xf tree.tar
    cp -r odd "$folder"
    check_direct_io "$folder"
    check_names "$folder"

    # Mounting afresh leaves nothing in the client's caches.
    umount /mnt
    mount_ferry "$@"
    check_results "$folder"
    expect_equal "$(find /mnt/many -type f -empty -printf '%f\n' | sort | cksum)" \
        "$(seq -f 'a-name-long-enough-to-fill-many-replies-%04.0f' 1500 | cksum)"
    umount /mnt
}

# check_results DIR: it holds what use_mount wrote, seen through a mount or on the server's disk.
check_results() {
    tar -C "$1/tree" -df tree.tar
    expect_equal "$(find "$1/tree" -mindepth 1 | wc -l)" "$(tar -tf tree.tar | wc -l)"
    expect_same odd "$1/odd"
    expect_equal "$(cd "$1" && echo *)" "b direct hard odd renamed soft tree"
    expect_equal "$(cat "$1/b" "$1/hard")" $'third\nfirst'
    expect_equal "$(stat -c '%i %h' "$1/renamed/moved")" "$(stat -c '%i 2' "$1/hard")"
}
