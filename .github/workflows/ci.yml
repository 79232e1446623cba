# The checks of .ci/run, a job each. `./dev lint` fails if the two lists differ.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    name: ./dev ${{ matrix.check }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: debian:12
      # The tests make network namespaces and reach into each other's memory. --init reaps those they kill.
      options: --privileged --init --ulimit memlock=-1
    strategy:
      fail-fast: false
      matrix:
        check: [test, test-compat, test-packages, test-rdma, test-gpu, sanitize, lint]
    steps:
      # Without git, the checkout would be an archive. The release is built from the history.
      - run: apt-get -qq update && apt-get -qq install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - if: matrix.check == 'lint'
        uses: astral-sh/ruff-action@v3
        with:
          args: --version # only to put it on PATH
      - run: ./dev ${{ matrix.check }} -DBELAY_WARNINGS_AS_ERRORS=ON
