#!/usr/bin/env bash
# Ferry's client against NFS-Ganesha over TCP, with both versions.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"
need ganesha.nfsd rpcbind rpcinfo
need_root
private_network
if [[ ! ${FERRY_TEST_MOUNTS-} ]]; then
    unshare --mount true 2>/dev/null || skip "this user may not make a mount namespace"
    clean_up
    FERRY_TEST_MOUNTS=private exec unshare --mount bash "$script"
fi
# shellcheck source=tests/system/nfs4.bash
. "$root/tests/system/nfs4.bash"

lease=3
top=/run/exports
mount -t tmpfs run /run
mkdir -p /run/{rpcbind,ganesha} $top/{both,only3,named}
for name in both only3 named; do mount -t tmpfs $name $top/$name; done
url=nfs://127.0.0.1$top

# export_block ID NAME PROTOCOLS [SETTINGS]
export_block() {
    echo "EXPORT { Export_Id = $1; Filesystem_Id = $1.1; Path = $top/$2; Protocols = $3; ${4-}
        Access_Type = RW; Squash = No_Root_Squash; SecType = sys; FSAL { Name = VFS; } }"
}

# start_ganesha NFSV4_SETTINGS
start_ganesha() {
    cat >ganesha.conf <<END
NFS_CORE_PARAM { Protocols = 3, 4; Enable_NLM = false; Enable_RQUOTA = false; }
NFS_KRB5 { Active_krb5 = false; }
NFSV4 { Lease_Lifetime = $lease; RecoveryRoot = /run/ganesha; DomainName = example.org; $1 }
$(export_block 1 both '3, 4' "Pseudo = $top/both;")
$(export_block 2 only3 3)
$(export_block 3 named 4 "Pseudo = $top/named; MaxRead = 65536; MaxWrite = 65536;")
END
    : >ganesha.log
    background ganesha.nfsd -F -f "$work/ganesha.conf" -L "$work/ganesha.log" -p /run/ganesha/pid
    ganesha=$!
    wait_until grep -q 'NFS SERVER INITIALIZED' ganesha.log
}

at_exit '((exit_status == 0)) || tail -n 20 ganesha.log'
background rpcbind -f
wait_until rpcinfo -p 127.0.0.1 &>/dev/null
start_ganesha 'Graceless = true;'

stage pause tcp test_sessions tcp $url/both survives_a_pause
stage idle tcp test_sessions tcp $url/both survives_idling
background sleep $((lease + 2))
lease_over=$!

for version in 3 4.1; do
    test_files tcp "$url/both?version=$version"
done
test_sessions tcp $url/both 'on_*'

# `auto` takes 4.1, unless more of the path exists under 3.
random_file data 300001
expect_version 4.1 data $url/both/new
expect_version 4.1 $url/both/new back
expect_version 3 data $url/only3/new
expect_version 3 $url/only3/new back
expect_error 'No such file' ferry cat --nfs-version 4.1 $url/only3/new

# One client crosses from the server's own folders into exports with different limits.
expect_equal "$(ferry ls $url)" $'both\nnamed'
expect_version 4.1 $url/both/new $url/named/new
cmp data $top/named/new

reap $lease_over
resume pause
resume idle

stage restart tcp test_sessions tcp $url/both survives_a_restart
kill -KILL $ganesha
reap $ganesha 2>/dev/null || true
start_ganesha "Grace_Period = $lease; Allow_Numeric_Owners = false;"
resume restart

# This time the server wants owners by name.
chown daemon:daemon data
ferry cp -qp data $url/named/owned
expect_equal "$(stat -c %U:%G $top/named/owned)" daemon:daemon
ferry cp -qp $url/named/owned owned
expect_equal "$(stat -c %U:%G owned)" daemon:daemon
