#!/usr/bin/env bash
# The command with the stand-in for CUDA's driver, and with no driver.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/harness.sh"

with_stand_in=(env "LD_LIBRARY_PATH=$build/tests/stand-in")
# A file that is no library hides any driver that the machine has.
without_driver() {
  mkdir -p "$logs/hidden"
  : >"$logs/hidden/libcuda.so.1"
  no_driver=(env "LD_LIBRARY_PATH=$logs/hidden")
}

test_info_lists_the_gpus_and_their_paths() {
  start text "${with_stand_in[@]}" "$belay" info
  start json "${with_stand_in[@]}" "$belay" info --json
  expect_exit text 0
  expect_exit json 0
  expect_output text '^GPUs$' '^  cuda:1 A stand-in, and no GPU, 16 GiB, at 0000:01:00.0$' '^    shm +IPC$' '^    tcp +staged$'
  expect_json "$logs/json.out" '.gpu_problem == null and [.gpus[].index] == [0, 1]' \
    '(.gpus[0].paths | keys) == ([.transports[] | select(.usable).name] | sort)'
}

test_perf_measures_gpu_memory() {
  start perf "${with_stand_in[@]}" "$belay" perf --memory cuda -t "$transport" --host "$host" -d 5ms -s 8,100k --json
  expect_exit perf 0
  expect_json "$logs/perf.out" '.memory == "cuda"' 'all(.results[]; .operations > 0)' \
    '[.results[].operation] == ["send", "send", "write", "write", "read", "read"]'
}

test_without_a_driver_the_cause_is_named() {
  without_driver
  start info "${no_driver[@]}" "$belay" info
  expect_exit info 0
  expect_output info '^GPUs: none$' 'why: GPU memory needs the CUDA driver'

  start perf "${no_driver[@]}" "$belay" perf --memory cuda -t "$transport" --host "$host"
  expect_exit perf 4
  grep -q 'needs the CUDA driver' "$logs/perf.err" || fail "it does not say why"

  start_server listener "${no_driver[@]}" "$belay" perf --listen "$endpoint:0"
  start client "${with_stand_in[@]}" "$belay" perf "$address" --memory cuda -o write
  expect_exit client 5
  grep -q 'the peer lends no GPU memory: .*needs the CUDA driver' "$logs/client.err" || fail "it does not say why"
}

test_atomics_are_refused_before_anything_starts() {
  start perf "$belay" perf --memory cuda -o write,fetch-add
  expect_exit perf 2
  grep -q 'atomics need host memory' "$logs/perf.err" || fail "it does not say why"
}

run_cases
