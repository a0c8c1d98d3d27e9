#!/bin/bash
# A full disk, on either side.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"

# The small file system exists only in a mount namespace that a sleeping process holds.
mkdir small tree
unshare --mount mount -t tmpfs none small 2>/dev/null || skip "this user may not mount a tmpfs"
background unshare --mount sh -c 'mount -t tmpfs -o size=2m none small && exec sleep infinity'
wait_until grep -qx sleep "/proc/$!/comm"
inside=(nsenter --target $! --mount --wd)
small=/proc/$!/cwd/small

echo old | tee old >"$small/kept"
random_file big 20M
for i in {1..100}; do random_file "tree/$i" 50k; done

expect_nothing_lost() {
    expect_same old "$small/kept"
    expect_equal "$(temporaries "$small")" ""
    for copy in "$small"/tree/*; do
        [[ ! -e $copy ]] || expect_same "tree/${copy##*/}" "$copy"
    done
    rm -rf "$small/tree"
}

start_server "${inside[@]}" ferry serve small --writable "${open_to_loopback[@]}"
for device in "${devices[@]}"; do
    expect_error "'$url/kept': No space left" ferry cp --device "$device" big $url/kept
    expect_error 'No space left' ferry cp --device "$device" -r tree $url/
    expect_nothing_lost
done
stop_server

serve . "${open_to_loopback[@]}"
for device in "${devices[@]}"; do
    expect_error "'small/kept': No space left" \
        "${inside[@]}" ferry cp --device "$device" $url/big small/kept
    expect_error 'No space left' "${inside[@]}" ferry cp --device "$device" -r $url/tree small
    expect_nothing_lost
done
# With room, a large file on tmpfs may be written by two threads, in two ways.
"${inside[@]}" mount -o remount,size=64m small
echo unaligned >>big
for device in "${devices[@]}"; do
    "${inside[@]}" ferry cp -q --device "$device" $url/big small/
    expect_same big "$small/big"
done
expect_error 'standard output: No space left' sh -c "ferry cat $url/big >/dev/full"
stop_server
