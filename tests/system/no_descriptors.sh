#!/bin/bash
# Running out of descriptors fails a command cleanly, and only delays a server.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"
need prlimit

mkdir -p export/tree
echo text | tee export/tree/{1..20} >/dev/null

for device in "${devices[@]}"; do
    # A new server each time, since one that has been used frees descriptors by itself.
    [[ ! ${server_pid-} ]] || stop_server
    start_server prlimit --nofile=48 ferry serve export --threads 2 "${open_to_loopback[@]}"
    hogs=()
    for _ in {1..48}; do
        exec {hog}<>/dev/tcp/127.0.0.1/2049
        hogs+=("$hog")
    done
    wait_until test -e "/proc/$server_pid/fd/47"
    expect_error 'connect|time' ferry ls --device "$device" --timeout 0.2 $url/
    for hog in "${hogs[@]}"; do exec {hog}>&-; done
    ferry cp -qr --device "$device" $url/tree copy
    expect_same export/tree copy
    rm -r copy
done

# The loader and the sanitizers need a few of their own.
for device in "${devices[@]}"; do
    for ((limit = 5; ; limit++)); do
        ((limit < 40)) || fail "40 descriptors are not enough"
        ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0 prlimit --nofile=$limit \
            ferry cp -q --device "$device" nfs://127.0.0.1/tree/1 copy 2>errors && break
        expect_equal "$? $(wc -l <errors)" "1 1"
        expect_match "$(<errors)" 'Too many open files'
        expect_no_litter
    done
    expect_same export/tree/1 copy
done
stop_server
