# shellcheck shell=bash
# The two file servers, which export the same folder from the server's CPU. Each start_ function
# takes a folder for logs, and exports BENCH_NAME_URL and _PID, or the reason in _PROBLEM.

servers=()

# start_server LOG COMMAND...
start_server() {
    : >"$1"
    taskset --cpu-list "$BENCH_SERVER_CPU" "${@:2}" >>"$1" 2>&1 &
    servers+=($!)
}

# Ganesha takes seconds to end in good order, and has nothing to save.
stop_servers() {
    local server
    for server in "${servers[@]}"; do
        kill -KILL "$server" || true
        wait "$server" || true
    done 2>/dev/null
}

# await COMMAND...: until that succeeds; fails if the latest server ends, or after 20 seconds.
await() {
    local deadline=$((SECONDS + 20))
    until "$@" &>/dev/null; do
        kill -0 "${servers[-1]}" 2>/dev/null && ((SECONDS < deadline)) || return
        sleep 0.05
    done
}

start_ferry() {
    local log=$1/ferry.log
    export BENCH_FERRY_URL BENCH_FERRY_PID BENCH_FERRY_PROBLEM=''
    start_server "$log" "$BENCH_FERRY" serve "$BENCH_EXPORT" --threads 1 --writable --json \
        --listen 127.0.0.1 --allow 127.0.0.1 --port 0 --tcp-port 0
    if await grep -q '"url"' "$log"; then
        BENCH_FERRY_URL=$(grep '"url"' "$log" | jq -r '.url | rtrimstr("/")')
        BENCH_FERRY_PID=${servers[-1]}
    else
        BENCH_FERRY_PROBLEM="ferry serve did not start: $(tail -n 1 "$log")"
    fi
}

ganesha_configuration() {
    cat <<END
NFS_CORE_PARAM { Protocols = 3; Enable_NLM = false; Enable_RQUOTA = false; }
NFSV4 { Graceless = true; RecoveryRoot = "/run/ganesha"; }
NFS_KRB5 { Active_krb5 = false; }
EXPORT {
    Export_Id = 1; Path = "$BENCH_EXPORT"; Protocols = 3; Transports = TCP;
    Access_Type = RW; Squash = No_Root_Squash; SecType = sys;
    MaxRead = 1048576; MaxWrite = 1048576; PrefRead = 1048576; PrefWrite = 1048576;
    FSAL { Name = VFS; }
}
END
}

# It listens on every address and registers with rpcbind, so it runs only in private namespaces.
start_ganesha() {
    local log=$1/ganesha.log program
    export BENCH_GANESHA_URL=nfs://127.0.0.1$BENCH_EXPORT BENCH_GANESHA_PID BENCH_GANESHA_PROBLEM=''
    if [[ ! ${BENCH_IS_ISOLATED-} ]]; then
        BENCH_GANESHA_PROBLEM="Ganesha needs root, with the right to make namespaces"
        return
    fi
    for program in rpcbind rpcinfo ganesha.nfsd; do
        command -v "$program" >/dev/null && continue
        BENCH_GANESHA_PROBLEM="$program is not installed"
        return
    done
    mount -t tmpfs tmpfs /run
    mkdir /run/rpcbind /run/ganesha
    ganesha_configuration >"$1/ganesha.conf"
    start_server "$log" rpcbind -f
    if await rpcinfo -p 127.0.0.1 &&
        start_server "$log" ganesha.nfsd -F -f "$1/ganesha.conf" -L "$log" -p /run/ganesha/pid &&
        await grep -q 'NFS SERVER INITIALIZED' "$log"; then
        BENCH_GANESHA_PID=${servers[-1]}
    else
        BENCH_GANESHA_PROBLEM="Ganesha did not start: $(tail -n 1 "$log")"
    fi
}
