#!/usr/bin/env bash
# A real tree, /usr/include, goes to a server and back with no difference.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"

[[ -d /usr/include ]] || skip "there is no /usr/include"

describe() {
    find "$1" -printf '%P %y %m %l %T@\n' | sort
}

mkdir export
serve export --writable
ferry cp -qrp /usr/include nfs://127.0.0.1/
ferry cp -qrp nfs://127.0.0.1/include back
stop_server
expect_same /usr/include back
diff <(describe /usr/include) <(describe back)
