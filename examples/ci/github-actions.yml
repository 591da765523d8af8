name: GPU tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# A cancelled job interrupts gpulane, which cancels its run.
concurrency:
  group: gpu-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    # A fork's job gets no secrets.
    if: github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v4
      - run: cmake -B build -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON && cmake --build build --parallel
      - run: >-
          exec gpulane run build --ship build --arch sm_90 --format github
          --revision "$GITHUB_SHA" --branch "$GITHUB_REF_NAME"
        env:
          GPULANE_SERVER: ${{ vars.GPULANE_SERVER }}
          GPULANE_TOKEN: ${{ secrets.GPULANE_TOKEN }}
