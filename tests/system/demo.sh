#!/usr/bin/env bash
# The demo works for a user with no privilege, beside a server that holds the usual ports.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"
private_network

mkdir other
serve other --listen 127.0.0.1 --allow 127.0.0.1

# Copied, since that user may have no way into the source tree.
chmod 755 .
mkdir -m 777 home
cp "$root/scripts/demo" "$FERRY_BUILD/ferry" home
ordinary=(setpriv --inh-caps -all --bounding-set -all --no-new-privs)
[[ $FERRY_TEST_NETWORK == mapped ]] || ordinary+=(--reuid 65534 --regid 65534 --clear-groups)

expect_status 0 "${ordinary[@]}" env -i "PATH=$PATH" "TMPDIR=$work/home" home/demo home/ferry 8
for device in shm iwarp; do
    expect_equal "$(grep -c "B/s.*$device" <<<"$stdout"$'\n'"$stderr")" 2
done
expect_equal "$(grep -c 'Both copies match' <<<"$stdout")" 2
expect_equal "$(echo home/*)" "home/demo home/ferry"
stop_server
