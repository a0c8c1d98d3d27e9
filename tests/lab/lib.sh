# shellcheck shell=bash
# Sourced by every lab test, in place of ../system/lib.sh. It moves the test into a private network
# namespace and boots a QEMU guest there, which has Linux's own RDMA stack, NFS server and client.
#
# The guest sees the host's files read-only, and caches them. It shares $work, writable. Its /tmp,
# /run, /mnt and /var/lib are its own.

# shellcheck source=tests/system/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../system/lib.sh"

host_address=192.0.2.1
guest_address=192.0.2.2
console=$work/.console

# guest 'SHELL LINE': runs it in the guest's view of $work, under `set -euo pipefail`, and gives its
# status and its output, standard error included. The test's functions are defined there too.
guest() {
    local file link line status
    file=$(mktemp "$work/.guest.XXXXXX")
    {
        declare -p root work lab script host_address guest_address FERRY_BUILD LC_ALL
        declare -f
        echo "export FERRY_SANITIZE=${FERRY_SANITIZE-}; enter_guest; $*"
    } >"$file"
    exec {link}<>"/dev/tcp/$guest_address/7000" || return
    echo "$file" >&"$link"
    while IFS= read -r -t "${guest_patience:-300}" line <&"$link"; do
        if [[ $line == *$'\001'* ]]; then
            printf '%s' "${line%$'\001'*}"
            exec {link}>&-
            status=${line##*$'\001'}
            return "$status"
        fi
        printf '%s\n' "$line"
    done
    fail "the guest fell silent during: $*"
}

enter_guest() {
    set -Eeuo pipefail
    trap '((BASH_SUBSHELL)) || echo "FAILED in the guest: $BASH_COMMAND" >&2' ERR
    export PATH=$FERRY_BUILD:$lab/tools/usr/sbin:$lab/tools/sbin:/usr/sbin:/usr/bin
    export HOME=/tmp FERRY_RUNTIME_DIR=/run XDG_STATE_HOME=/var/lib
    cd "$work" || exit
}

# add_adapter siw|rxe: gives the guest that RDMA device, in place of any other.
add_adapter() {
    guest "for old in /sys/class/infiniband/*; do
            [[ ! -e \$old ]] || rdma link delete \${old##*/}
        done
        rdma link add ${1}0 type $1 netdev eth0"
}

# In the guest. See start_nfsd.
run_nfsd() {
    mkdir -p /tmp/export /run/rpcbind /var/lib/nfs/{v4recovery,sm,sm.bak}
    mount -t tmpfs export /tmp/export
    touch /var/lib/nfs/{etab,rmtab}
    { cat /etc/passwd && echo '_rpc:x:64000:64000::/run/rpcbind:/bin/false'; } >/run/passwd
    mount --bind /run/passwd /etc/passwd
    mount -t nfsd nfsd /proc/fs/nfsd
    rpcbind
    exportfs -i -o "$1,no_subtree_check,fsid=0" 192.0.2.0/24:/tmp/export
    rpc.mountd -p 20048 >/dev/null 2>&1
    rpc.nfsd --grace-time 10 --lease-time 10 --rdma=20049 4
}

# start_nfsd [EXPORT_OPTIONS]: after add_adapter, serves the guest's /tmp/export (`/` to NFSv4) on
# RDMA port 20049 and TCP port 2049, with MOUNT on TCP port 20048 and rpcbind on 111.
start_nfsd() {
    guest run_nfsd "${1:-rw,insecure,no_root_squash}"
}

# guest_serve DIR [OPTION...]: starts `ferry serve` in the guest; stop_guest_server ends it.
guest_serve() {
    start_server guest "echo \$\$ >/run/server.pid; exec ferry serve ${*@Q}"
    guest_server_pid=$server_pid
}

stop_guest_server() {
    guest 'xargs kill -TERM </run/server.pid'
    reap "$guest_server_pid" || fail "the guest's server ended badly: $(cat "$work"/.server.*)"
}

# run_test NAME [WRAPPER...], in the guest. It shows a program's output only if that fails.
run_test() {
    FERRY_TEST_ADAPTER=$guest_address "${@:2}" "$FERRY_BUILD/tests/test_$1" >/tmp/output 2>&1 || {
        grep -vE '^\[ +(RUN|OK|SKIPPED) +\]' /tmp/output
        return 1
    }
    echo "$1: $(grep -c ' OK \]' /tmp/output) passed"
}

guest_is_ready() {
    kill -0 "$qemu_pid" 2>/dev/null || fail "the guest did not start"
    grep -qs '^lab: ready' "$console"
}

show_console() {
    if [[ -s $console ]]; then
        echo "The end of the guest's console:"
        tail -n 40 "$console"
    fi >&2
}

pack_boot_files() {
    local name
    cp -r "$root/tests/lab/guest" "$work/.boot"
    for name in root work lab FERRY_BUILD; do
        echo "$name=${!name@Q}"
    done >"$work/.boot/settings"
    cat "$lab/initrd"
    (cd "$work/.boot" && find . -type f | cpio --quiet -o -H newc -R 0:0)
}

boot_guest() {
    # /dev/kvm can exist with no hardware behind it, and then runs no ordinary kernel. Emulated,
    # wide vector instructions are slower than none.
    local processor=(-accel tcg -cpu Nehalem)
    if [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
        processor=(-accel kvm -accel tcg -cpu max)
    fi

    ip tuntap add tap0 mode tap 2>/dev/null || skip "this user may not make a tap device"
    ip address add "$host_address/24" dev tap0
    ip link set tap0 up
    pack_boot_files >"$work/.initrd"
    background setpriv --pdeathsig KILL qemu-system-x86_64 "${processor[@]}" -smp 1 -m 2G \
        -nodefaults -display none -no-reboot -serial "file:$console" \
        -kernel "$lab/vmlinuz" -initrd "$work/.initrd" \
        -append "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check net.ifnames=0 cryptomgr.notests" \
        -netdev tap,id=net,ifname=tap0,script=no,downscript=no \
        -device virtio-net-pci,netdev=net,romfile= \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
        -virtfs "local,path=$work,mount_tag=work,security_model=none"
    qemu_pid=$!
    at_exit '((exit_status == 0)) || show_console'
    patience=180 wait_until guest_is_ready
    wait_until guest true 2>/dev/null
}

# Preparing may download, so it comes before the network goes.
lab=$("$root/tests/lab/prepare") || {
    status=$?
    echo "$lab"
    exit "$status"
}
private_network
boot_guest
