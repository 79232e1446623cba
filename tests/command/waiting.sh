#!/usr/bin/env bash
# `belay receive` and stray clients, and --timeout at both ends.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/transfer_harness.sh"

late='made no progress within the --timeout of 500 ms'

test_strays_neither_end_nor_hold_up_the_receiver() {
  prepare_files
  start_receiver
  local socket
  exec {socket}<>"/dev/tcp/$host/${address##*:}" # and stays silent
  # Bash writes each line by itself, and a second could find the connection reset already.
  printf 'GET / HTTP/1.0\r\n' >"/dev/tcp/$host/${address##*:}"
  expect_refusal 5 'is not .belay perf.' perf "$address"
  "$odd_client" "$address" leave
  start crowd "$odd_client" "$address" silent 40
  wait_until crowd grep -q connected "$logs/crowd.out"
  expect_output_untouched

  start_sender
  expect_success
  exec {socket}>&-
  grep -q 'ignoring the client at .* is not .belay send.' "$logs/receiver.err" || fail "perf drew no warning"
  grep -q 'ignoring the client at .* left without a word' "$logs/receiver.err" || fail "leaving drew no warning"
}

test_timeout_ends_the_wait_for_a_sender_despite_strays() {
  prepare_files
  receive_options=(--timeout 1s)
  start_receiver
  start crowd "$odd_client" "$address" silent 1
  expect_exit receiver 4 'no sender came within the --timeout of 1 s'
  expect_output_untouched
}

test_timeout_ends_the_wait_for_a_stopped_receiver() {
  prepare_files
  start_receiver
  kill -STOP "${pid[receiver]}"
  expect_refusal 4 'did not answer within the --timeout of 200 ms' send --timeout 200ms input "$address"
  kill -CONT "${pid[receiver]}"
  start_sender
  expect_success
}

test_timeout_ends_a_transfer_whose_sender_stalls() {
  prepare_files
  receive_options=(--timeout 2s)
  start_receiver
  start_stopped_sender
  expect_exit receiver 5 'the sender made no progress within the --timeout of 2 s'
  expect_output_untouched
}

test_timeout_ends_a_transfer_whose_receiver_stalls() {
  prepare_files
  send_options=(--timeout 500ms)
  start_receiver_with_stalled_reader
  expect_exit sender 5 "the receiver $late"
  expect_exit receiver 5 'the sender failed'
}

test_timeout_ends_the_wait_for_standard_input() {
  prepare_files
  send_options=(--timeout 500ms)
  start_receiver
  start_piped_sender
  expect_exit sender 3 "standard input $late"
  expect_exit receiver 5 "the sender failed: standard input $late"
  expect_output_untouched
}

test_timeout_spares_a_long_transfer_that_makes_progress() {
  head -c $((mib + mib / 4)) /dev/urandom >input
  send_options=(--timeout 1s) receive_options=(--timeout 2s)
  # shellcheck disable=SC2016 # for the reader to expand
  start_piped_receiver 'for _ in {1..20}; do head -c 65536; sleep 0.11; done >piped'
  start_sender
  expect_exit sender 0
  expect_exit receiver 0
  expect_exit reader 0
  cmp input piped
}

test_timeout_spares_a_receiver_that_waits_for_its_disk() {
  input=tree output=copy send_options=(--timeout 1s)
  mkdir tree
  echo contents >tree/file
  fault slow_disk
  start_receiver "${with_fault[@]}"
  start_sender
  expect_both_to_succeed
  expect_same_tree tree copy
}

run_cases
