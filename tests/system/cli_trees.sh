#!/bin/bash
# cp -r and rm -r.
. "$(dirname "$0")/lib.sh"
private_network
# shellcheck source=cli.bash
. "$root/tests/system/cli.bash"
need jq
serve_export

mkdir -p tree/{empty,wide,locked,a/b/c}
for i in {1..300}; do echo "$i" >"tree/wide/$i"; done
for i in {1..20}; do mkdir "tree/a/$i" && random_file "tree/a/$i/data" $((i * 60001)); done
echo secret >tree/locked/file
ln -s a/b tree/inward
ln -s /nowhere tree/dangling
truncate -s 20M tree/sparse
echo middle | dd of=tree/sparse bs=1 seek=5000000 conv=notrunc status=none
chmod 444 tree/locked/file
chmod 777 tree/a/1/data
chmod 555 tree/locked
find tree -exec touch -h -d '2001-02-03 04:05:06.789' {} +

for device in "${devices[@]}"; do
    expect_json '.files == 324' ferry cp --device "$device" -rp --json tree $url/
    ferry cp --device "$device" -qa $url/tree "$device"
    expect_same tree "$device"
    expect_equal "$(attributes "$device" '%y %m %l %T@')" "$(attributes tree '%y %m %l %T@')"
    for copy in export/tree "$device"; do
        (($(stat -c %b "$copy/sparse") < 1024)) || fail "$copy/sparse lost its holes"
    done
    ferry rm --device "$device" -r $url/tree
    expect_equal "$(ls -A export)" ""
done

# Names for the copy, and between two places on servers.
ferry cp -qr tree/ $url/named
expect_equal "$(attributes export/named)" "$(attributes tree)"
ferry cp -qr $url/named nfs://127.0.0.1/twin
expect_same tree export/twin
mkdir merged
ferry cp -qr $url/named/a/. $url/named/inward/ merged
expect_equal "$(ls merged/inward) $(ls merged/b)" "c c"
expect_error 'in the way' ferry cp -r tree $url/named/sparse

# -u copies only what is missing or older.
rm export/named/wide/1
echo newer >tree/wide/2
echo theirs >export/named/wide/3
expect_json '.files == 2 and .skipped == 322' ferry cp -ru --json tree/. $url/named
expect_equal "$(cat export/named/wide/{1,2,3})" $'1\nnewer\ntheirs'

# Into itself, by one way and by two.
for inside in named named/a/b named/inward/new; do
    expect_error 'into itself' ferry cp -r $url/named $url/$inside
done
expect_equal "$(ls export/named/a/b)" c
expect_error 'into itself' ferry cp -r $url/named $url/
expect_error 'into itself' ferry cp -r export/named $url/
expect_error 'into itself' ferry cp -r export/named/a $url/named/a/b
expect_error 'into itself' ferry cp -r $url/twin/a export/twin/a/b

# A link that a copy has made leads no later part of it astray.
mkdir -p outside victim export/{first,second/folder}
echo untouched >outside/file
ln -s "$work/outside" export/first/folder
ln -s "$work/outside/file" export/first/file
echo intruder | tee export/second/file >export/second/folder/file
expect_error 'in the way' ferry cp -r $url/first/. $url/second/. victim
expect_error 'in the way' ferry cp -r $url/first/folder $url/second/folder victim
ferry cp -qr $url/first/file victim
ferry cp -qr $url/second/file victim
expect_equal "$(<outside/file) $(<victim/file)" "untouched intruder"

# One file that cannot be copied does not hold up the rest.
mkfifo tree/wide/pipe
expect_error "tree/wide/pipe.*pipe" ferry cp -r tree $url/partial
rm tree/wide/pipe
expect_same tree export/partial

# Few descriptors, on a tree that is wide and on one that is deep.
deep=deep$(printf '/d%.0s' {1..300})
mkdir -p "$deep"
echo bottom >"$deep/file"
(
    ulimit -n 100
    ferry cp -qr tree deep $url/
    mkdir scarce
    ferry cp -qr $url/tree $url/deep scarce
)
expect_same tree scarce/tree
expect_same deep scarce/deep
ferry rm -r $url/deep
mkdir -p "export/deeper$(printf '/d%.0s' {1..1001})"
expect_error 'at most 1000 deep' ferry rm -r $url/deeper
expect_no_litter
stop_server
