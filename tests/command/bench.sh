#!/usr/bin/env bash
# That the benchmark still runs, with counts too small for its figures to mean anything.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/harness.sh"

bench=$here/../../bench

measure() {
  (($(nproc) > 1)) || skip "it needs two CPUs"
  start bench "$bench/run" --build "$build" --output . --rounds 1 --seconds 0.0001 --scale 0.004 "$@"
  expect_exit bench 0
}

expect_rows() { expect_json results.json ".rows | length > 0 and all($1)"; }

test_arithmetic() {
  python3 -B "$bench/test_harness.py"
}

test_every_scenario_gives_its_figures() {
  measure "$transport".{kv,rpc,idle,connections,one-core,scale}
  expect_rows '.belay.samples | length == 1'
  expect_rows '(.target == null and .ceiling == null) == (.met == null)'
  expect_output bench "^\| $transport.kv +\| 66 pages .* contiguous .*x \(.*0\.8x +\| (yes|NO)"
}

test_python_is_measured() {
  [[ -e $build/python/python && $CXXFLAGS != *sanitize* ]] || skip "it needs the Python package, without sanitizers"
  measure "$transport.python"
  expect_rows '.ratio.median > 0'
}

test_ucx_and_the_limits_are_measured_and_plotted() {
  [[ -e $build/bin/belay_duel ]] || skip "it needs UCX"
  hash gnuplot || skip "it needs gnuplot"
  measure "plot.$transport.*.8"
  expect_rows '[.belay, .limit, .rivals[]] | length > 2 and all(.median > 0)'
  grep -q 'UCX' by-size.svg || fail "the plot lacks UCX"
}

test_the_engine_and_streams_are_measured_against_ucx() {
  [[ -e $build/bin/belay_duel ]] || skip "it needs UCX"
  measure "$transport".{stream.8,engine.contiguous,engine.ucx}
  expect_rows '.ratio.median > 0'
}

test_libfabric_is_measured() {
  [[ $transport == tcp && -e $build/lib/belay/libbelay_ofi.so ]] || skip "it needs tcp, and the ofi module"
  hash fi_pingpong || skip "it needs fi_pingpong"
  measure ofi.latency
  expect_rows '.ratio.median > 0'
}

test_mistakes_are_named() {
  start bench "$bench/run" "$transport.pigeon"
  expect_exit bench 2 "no row matches '$transport.pigeon'"
  start bench "$bench/run" --rounds 0
  expect_exit bench 2 '0 is not a positive number'
  start bench "$bench/run" --ucx /nowhere
  expect_exit bench 2 '/nowhere has no lib/libucp'
  start bench "$bench/run" --ucx-perftest /nowhere
  expect_exit bench 2 '/nowhere is not a program'
}

run_cases
