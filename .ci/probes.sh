#!/usr/bin/env bash
# Lints and builds the SDK-linked probes, and runs them against the fake drivers.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=${GPULANE_CI_TOOLS:-$HOME/.cache/gpulane-ci}
fakes=$tools/fake-sdk/lib64
mkdir -p "$fakes"
cc -shared -fPIC -Wl,-soname,libcuda.so.1 -o "$fakes/libcuda.so.1" devices/tests/fakes/cuda.c
ln -sf libcuda.so.1 "$fakes/libcuda.so"
cc -shared -fPIC -o "$fakes/fake-hip.so" devices/tests/fakes/hip.c

export HIP_PATH=/usr CUDA_LIBRARY_PATH=$tools/cuda
if [[ ! -d $tools/cuda ]]; then
    if command -v micromamba >/dev/null; then
        micromamba create -q -y -p "$tools/cuda" -c conda-forge \
            cuda-driver-dev_linux-64 cuda-cudart-dev_linux-64
    else
        echo "micromamba is missing, so the CUDA probe is linked against the fake driver"
        CUDA_LIBRARY_PATH=$tools/fake-sdk
    fi
fi

cargo clippy -p gpulane-probes --all-features --locked -- -D warnings
cargo build -p gpulane-probes --all-features --locked

# expect STATUS PROBE FAULT
expect() {
    local status=0
    FAKE_GPUS=90:exclusive FAKE_PROBE=$3 LD_LIBRARY_PATH=$fakes LD_PRELOAD=$fakes/fake-hip.so \
        "${CARGO_TARGET_DIR:-target}/debug/gpulane-probe-$2" || status=$?
    ((status == $1)) || { echo "the $2 probe ended with $status, not $1, on '$3'"; return 1; }
}
expect 0 cuda ''
expect 1 cuda wrong
expect 1 cuda cuLaunchKernel=719
expect 75 cuda cuDevicePrimaryCtxRetain=46
expect 0 hip ''
expect 1 hip wrong
expect 75 hip hipMalloc=2
