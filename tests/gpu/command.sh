#!/usr/bin/env bash
# `ferry info`, `ferry bench --gpu` and the loader example, on a GPU or on the driver's double.
# shellcheck source=tests/system/lib.sh
. "$(dirname "$0")/../system/lib.sh"
need jq

mkdir export
random_file export/model 3M
serve export --writable
url=nfs://localhost

if [[ $(ferry info --json | jq '.gpus | length') == 0 ]]; then
    expect_match "$(ferry info)" "GPUs:.*NVIDIA's driver"
    expect_error "NVIDIA's driver" ferry bench --gpu 0 "$url/model"
    expect_match "${FERRY_TEST_GPU:-double}" '^double$'
    FERRY_TEST_GPU=double
fi
if [[ ${FERRY_TEST_GPU-} == double ]]; then
    export LD_LIBRARY_PATH=$FERRY_BUILD/tests/gpu/double
fi
echo "GPU: $(ferry info --json | jq -r '.gpus[0].name')"

expect_match "$(ferry info)" $'GPUs:\n  0 .*(direct|staged)'
expect_match "$(ferry info --json | jq -r '.gpus[0].path')" '^(direct|staged)$'

expect_match "$(ferry bench --gpu 0 --duration 0.1 "$url/model")" 'GPU 0 +staged, because'
expect_equal "$(ferry bench --gpu 0 --duration 0.1 --file-size 2M --json "$url/" |
    jq -r '"\(.gpu.path) \(.bytes > 0)"')" "staged true"
expect_error 'no GPU 63' ferry bench --gpu 63 "$url/model"
expect_status 2 ferry bench --gpu 0 --pattern write "$url/"

expect_match "$("$FERRY_BUILD/examples/load_tensors" "$url/model" 1:5 4096:2000000 3145700:100)" \
    '^loaded 2000033 bytes into 3 buffers: staged'
stop_server
