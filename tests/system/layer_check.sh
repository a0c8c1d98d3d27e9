#!/usr/bin/env bash
# The layer check catches each kind of violation, and nothing else.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/lib.sh"

for folder in include/ferry examples src/{base,device/soft,grant,rpc,lnet,nfs,cli,stray}; do
    mkdir -p "$folder"
    touch "$folder/a.h"
done

# check STATUS FILE HEADER
check() {
    echo "#include $3" >"$2"
    expect_status "$1" "$root/scripts/lint/layers" "$work"
    (($1 == 0)) || expect_match "$stdout" "^$2:1: "
    rm "$2"
}

check 0 src/nfs/b.c '"rpc/a.h"'
check 0 src/base/b.c '<ferry/a.h>'
check 0 src/base/b.c '<stdio.h>'
check 0 src/cli/b.c '"a.h"'
check 0 examples/b.c '<ferry/a.h>'

check 1 src/base/b.c '"grant/a.h"'
check 1 src/base/b.h '<grant/a.h>'
check 1 src/device/soft/b.c '"../../grant/a.h"'
check 1 src/rpc/b.c '"lnet/a.h"'
check 1 src/lnet/b.c '"rpc/a.h"'
check 1 src/cli/b.c '"base/a.h"'
check 1 examples/b.c '"../src/base/a.h"'
check 1 include/ferry/b.h '"base/a.h"'
check 1 src/stray/b.c '"base/a.h"'
check 1 src/nfs/b.c '"stray/a.h"'
