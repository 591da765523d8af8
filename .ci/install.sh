#!/usr/bin/env bash
# Shows that the packaged crates, and `cargo install --git`, each give a binary that works with no
# checkout. Both are debug builds in the workspace's target folder, which has most dependencies.
set -euo pipefail
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target} CARGO_INCREMENTAL=0
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$scratch"' EXIT

build_from_packages() {
    local crate folder options=()
    rm -f "$CARGO_TARGET_DIR"/package/*.crate
    # The build below verifies them all at once.
    cargo package --workspace --locked --no-verify --allow-dirty
    rm "$CARGO_TARGET_DIR"/package/gpulane-bench-*.crate
    mkdir "$scratch/crates"
    for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
        tar -xzf "$crate" -C "$scratch/crates"
        folder=$(basename "$crate" .crate)
        cmp LICENSE "$scratch/crates/$folder/LICENSE"
        mv "$scratch/crates/$folder" "$scratch/crates/${folder%-*}"
    done
    for folder in "$scratch"/crates/gpulane-*; do
        options+=(--config "patch.crates-io.${folder##*/}.path='$folder'")
    done
    # A package has no profiles. These are the workspace's, so that its dependencies are reused.
    options+=(--config "profile.dev.debug='line-tables-only'")
    options+=(--config "profile.dev.package.'*'.debug=false")
    cargo build --manifest-path "$scratch/crates/gpulane/Cargo.toml" "${options[@]}"
    install -D "$CARGO_TARGET_DIR/debug/gpulane" "$scratch/package/bin/gpulane"
    rm -rf "$scratch/crates"
}

try_installed() {
    local home=$scratch/$1 url='' server page sheet
    local -x GPULANE_DATA_DIR=$home/data GPULANE_LOCK_DIR=$home/locks GPULANE_SIMULATE=sm_90:2,gfx942
    cp -r examples/tour "$home"
    pushd "$home" >/dev/null
    bin/gpulane run tour
    : >log
    bin/gpulane serve --listen 127.0.0.1:0 --public-read 2>log &
    server=$!
    until [[ $url ]]; do
        kill -0 "$server"
        sleep 0.1
        url=$(sed -n 's/.*listening on \([^ ]*\) .*/\1/p' log)
    done
    page=$(curl --fail --silent --show-error --noproxy '*' "$url/runs/1")
    [[ $page == *tour* ]]
    sheet=$(sed -n 's/.*rel="stylesheet" href="\([^"]*style[^"]*\)".*/\1/p' <<<"$page")
    [[ $(curl --fail --silent --noproxy '*' -o /dev/null -w '%{content_type}' "$url$sheet") == text/css* ]]
    kill "$server"
    wait "$server"
    popd >/dev/null
}

build_from_packages
try_installed package
cargo install --git "file://$PWD" --rev "$(git rev-parse HEAD)" --locked --debug --root "$scratch/git" gpulane
try_installed git
