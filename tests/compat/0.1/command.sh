#!/usr/bin/env bash
# Today's command still takes every subcommand, flag and word of 0.1, and keeps its exit codes.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../../command/harness.sh"

succeeds() {
  start run "$belay" "$@"
  expect_exit run 0
}

test_help_and_version() {
  local subcommand flag
  for subcommand in '' send receive perf info; do
    for flag in -h --help; do
      succeeds ${subcommand:+"$subcommand"} "$flag"
      expect_output run "^Usage: belay $subcommand"
    done
  done
  succeeds --version
  expect_output run '^belay [0-9]+\.[0-9]+\.[0-9]+$'
}

test_info() {
  succeeds info
  expect_output run shm tcp verbs ucx ofi
  succeeds info --json
  expect_json "$logs/run.out" '[.transports[] | select(.usable).name] | contains(["shm", "tcp"])'
}

test_send_and_receive() {
  echo 'a secret' >secret
  seq 1000 >file
  start_server receiver "$belay" receive "$endpoint:0" copy --secret-file secret
  expect_refusal 4 secret send file "$address"
  succeeds send file "$address" --secret-file secret
  expect_exit receiver 0
  cmp file copy

  start_server receiver BELAY_SECRET=other "$belay" receive "$endpoint:0" second_copy
  expect_refusal 4 secret send file "$address"
  BELAY_SECRET=other succeeds send file "$address"
  expect_exit receiver 0
  cmp file second_copy
}

test_exit_codes() {
  expect_refusal 2 ADDRESS send file
  expect_refusal 3 missing send missing "$endpoint:1"
}

test_perf_with_a_local_peer() {
  succeeds perf --transport shm,tcp --operation send,write,read,fetch-add,compare-exchange --size 8 \
    --duration 1ms --in-flight 2 --path automatic --host "$host" --polling blocking --json
  expect_json "$logs/run.out" '[.results[].transport] | unique == ["shm", "tcp"]' \
    '[.results[].operation] | unique == ["compare-exchange", "fetch-add", "read", "send", "write"]'
  succeeds perf -t shm -o write -s 512,4k,4KiB -s 4kB,1M -d 1ms --path native --polling adaptive --json
  expect_json "$logs/run.out" '[.results[].size] == [512, 4096, 4096, 4000, 1048576]'
  succeeds perf -t tcp -o write -s 8 -d 1ms --path checked --polling busy
  # Words are parsed in order, so only the last of these is refused.
  expect_refusal 2 "'pigeon'" perf -t verbs,ucx,ofi,pigeon
}

test_perf_with_a_listening_peer() {
  echo 'a secret' >secret
  local flag
  for flag in -l --listen; do
    start_server "peer$flag" "$belay" perf "$flag" "$endpoint:0" --secret-file secret --polling blocking
    succeeds perf "$address" -o send -s 8 -d 1ms --secret-file secret
    expect_output run send
  done
}

run_cases
