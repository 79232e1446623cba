#!/usr/bin/env bash
# The examples, each as two processes.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/harness.sh"

test_hand_back_delivers_the_value() {
  run_example "$build/bin/example_hand_back"
  expect_output server '^the client wrote 42$'
}

test_echo_answers_both_ways() {
  run_example "$build/bin/example_echo"
  expect_output client '^echoed: hello by message$' '^echoed: hello by write and read$'
}

test_stalled_peer_holds_the_buffer_then_refuses_a_late_write() {
  run_example "$build/bin/example_stalled_peer"
  expect_output client '^the first write: .*timed out' '^its buffer is busy$' 'is back, it is free$' \
    '^the late write: .*(revoked|has ended)'
  expect_output server 'the memory is intact$'
}

run_cases
