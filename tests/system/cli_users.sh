#!/bin/bash
# An ordinary user with no capabilities copies between two hosts; another user is kept out.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"
need_root
need setpriv jq
second_host
unset FERRY_RUNTIME_DIR # as people run it; each network namespace then keeps its servers apart

without_privilege=(--clear-groups --inh-caps=-all --bounding-set=-all --no-new-privs ./ferry)
user=(setpriv --reuid 54321 --regid 54321 "${without_privilege[@]}")
stranger=(setpriv --reuid 54322 --regid 54322 "${without_privilege[@]}")

cp "$FERRY_BUILD/ferry" . # the build folder may be closed to them
mkdir here there tree
random_file here/big 5M
echo near >here/name
echo far >there/name
echo readable | tee tree/{a,z,closed} >/dev/null
chmod 755 .
chmod 0 tree/closed
chown -R 54321:54321 .

start_server "${user[@]}" serve here --writable --listen 192.0.2.1 --allow 192.0.2.0/24
near_server=$server_pid
start_server "${far[@]}" "${user[@]}" serve there --writable --listen 192.0.2.2 --allow 192.0.2.0/24

# Both use the same port, yet each is found only from its own host.
expect_equal "$("${user[@]}" cat $url/name nfs://192.0.2.2/name)" $'near\nfar'
expect_equal "$("${far[@]}" "${user[@]}" cat $url/name nfs://192.0.2.1/name)" $'far\nnear'
for device in auto=iwarp tcp=tcp; do
    expect_json ".device == \"${device#*=}\"" \
        "${user[@]}" cp --json --device "${device%=*}" here/big nfs://192.0.2.2/
    "${far[@]}" "${user[@]}" cp -q --device "${device%=*}" nfs://192.0.2.2/big nfs://192.0.2.1/back
    expect_same here/big here/back
    rm there/big here/back
done

expect_error "tree/closed': Permission denied" "${user[@]}" cp -r tree nfs://192.0.2.2/
expect_equal "$(ls -A there/tree)" $'a\nz'
chown 0 there/tree/a
chmod 600 there/tree/a
expect_error "tree/a': Permission denied" "${user[@]}" cp -r nfs://192.0.2.2/tree fetched
expect_equal "$(ls -A fetched)" z

# Read-only files and folders are copied, and not replaced unasked.
rm tree/closed
chmod 444 tree/a
chmod 555 tree
"${user[@]}" cp -qr tree $url/
expect_equal "$(attributes here/tree)" "$(attributes tree)"
"${user[@]}" cp -q tree/a $url/locked
expect_error 'read-only; -f' "${user[@]}" cp here/name $url/locked
"${user[@]}" cp -qf here/name $url/locked
expect_equal "$(<here/locked)" near
install -m 644 there/name theirs
expect_error 'read-only; -f' "${user[@]}" cp $url/name theirs
stop_server
stop_server "$near_server"

start_server "${user[@]}" serve here
expect_equal "$("${user[@]}" cat $url/name)" near
expect_error 'user|denied' "${stranger[@]}" cat $url/name
expect_equal "$stdout" ""
stop_server
