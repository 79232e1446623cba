#!/usr/bin/env bash
# `belay perf`: that it measures what was asked, and reports it consistently. Speed is not judged here.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/harness.sh"

local_perf=("$belay" perf --transport "$transport" --host "$host")

test_table_has_a_row_for_every_operation_and_size() {
  start perf "${local_perf[@]}" --duration 2ms --in-flight 4
  expect_exit perf 0
  expect_output perf '^transport +operation +size +p50 .* memcpy +allocs/op$' \
    "^$transport +"{send,write,read}" +"{'8 B','4 KiB','64 KiB','1 MiB'}" .*B/s" \
    "^$transport +"{fetch-add,compare-exchange}" +8 B .*B/s"
}

test_json_is_complete_and_consistent() {
  start perf "${local_perf[@]}" --json -d 5ms -o send,read -o fetch-add -s 1,1.5k --in-flight 8 --path checked
  expect_exit perf 0
  expect_json "$logs/perf.out" \
    '.in_flight == 8 and .duration_seconds == 0.005 and .path == "checked"' \
    '[.results[] | "\(.operation) \(.size)"] == ["send 1", "send 1536", "read 1", "read 1536", "fetch-add 8"]' \
    "all(.results[]; .transport == \"$transport\")" \
    'all(.results[].latency_ns; .p50 > 0 and .mean > 0 and .mean <= .max and ([.p50, .p90, .p99, .p999, .max] | . == sort))' \
    'all(.results[]; .bytes_per_second == .operations_per_second * .size and .memcpy_bytes_per_second > 0)' \
    'all(.results[]; .operations > .latency_samples * .operations_per_sample)' \
    'all(.results[]; .allocations_per_operation == (.allocations.own + .allocations.peer) / .operations)'
}

test_operations_do_not_allocate() {
  start perf "${local_perf[@]}" --json -d 200ms -s 8 --in-flight 4
  expect_exit perf 0
  # Not zero: a queue may still grow to a length that the warm-up did not reach.
  expect_json "$logs/perf.out" '[.results[].allocations_per_operation] | length == 5 and max < 0.1'
}

test_listener_serves_one_client_after_another() {
  start_server listener "$belay" perf --listen "$endpoint:0"
  start doomed "$belay" perf "$address" -d 20ms -s "$(seq -s , 1000)"
  wait_until doomed grep -q send "$logs/doomed.out"
  kill -KILL "${pid[doomed]}"
  expect_exit doomed 137

  start perf "$belay" perf "${address#*://}" -t "$transport" -d 2ms -o write -s 4k
  expect_exit perf 0
  expect_output perf "^$transport +write +4 KiB"
}

test_local_peer_has_a_core_of_its_own_and_dies_with_the_command() {
  start perf "${local_perf[@]}" -d 20ms -s "$(seq -s , 1000)"
  wait_until perf grep -q send "$logs/perf.out"
  local peer cpus
  peer=$(grep -ls "^PPid:.${pid[perf]}$" /proc/[0-9]*/status | cut -d / -f 3) || true
  cpus=$(awk '$1 == "Cpus_allowed_list:" {print $2}' "/proc/${pid[perf]}/status" "/proc/$peer/status" | uniq)
  [[ $(nproc) == 1 || $cpus =~ ^[0-9]+$'\n'[0-9]+$ ]] || fail "they may run on CPUs: $cpus"

  kill -KILL "${pid[perf]}"
  expect_exit perf 137
  timeout 60 bash -c "$(declare -f has_state has_ended); until has_ended $peer; do sleep 0.02; done" ||
    fail "the peer outlived the command"
}

run_cases
