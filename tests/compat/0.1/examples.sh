#!/usr/bin/env bash
# The examples of 0.1, built against today's library, still print what they did.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../../command/harness.sh"

examples=$build/tests/compat/bin

test_hand_back() {
  run_example "$examples/hand_back"
  expect_output server '^the client wrote 42$'
}

test_echo() {
  run_example "$examples/echo"
  expect_output client '^echoed: hello by message$' '^echoed: hello by write and read$'
}

test_stalled_peer() {
  run_example "$examples/stalled_peer"
  expect_output client '^its buffer is busy$' 'is back, it is free$' '^the late write: .*(revoked|has ended)'
  expect_output server 'the memory is intact$'
}

test_epoll_loop() {
  start_server server "$examples/epoll_loop" "$endpoint:0"
  start client "$examples/hand_back" client "$address"
  expect_exit client 0
  wait_until server grep -qx 'a client wrote 42' "$logs/server.out"
  kill -INT "${pid[server]}"
  expect_exit server 0
}

test_kv_cache() {
  run_example "$examples/kv_cache"
  expect_output server '^[1-9][0-9]+ pages verified$' '^96 of 96 pages are free again$'
}

test_blob_server() {
  run_example "$examples/blob_server"
  expect_output client '^blob-0 came back whole$' '^blob-1000000 came back whole$'
  expect_output server '^stopped$'
}

test_fabric_server() {
  [[ -e $examples/fabric_server ]] || skip "this build has no fabric module"
  "$examples/fabric_target" 2>"$logs/target.out" | "$examples/fabric_server" >"$logs/server.out"
  expect_output server '^read 12 bytes: hello from C$' '^wrote 16 bytes with CRC-32C ec3907b8$'
  expect_output target 'memory holds: hello from Belay$'
}

run_cases
