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

test_epoll_loop_serves_clients_and_its_own_descriptor() {
  start_server server "$build/bin/example_epoll_loop" "$endpoint:0"
  local client
  for client in first second; do
    wait_until server has_state "${pid[server]}" S
    start $client "$build/bin/example_hand_back" client "$address"
    expect_exit $client 0
  done
  wait_until server awk '/^a client wrote 42$/ { ++count } END { exit count != 2 }' "$logs/server.out"
  kill -INT "${pid[server]}"
  expect_exit server 0
  expect_output server '^interrupted$'
}

test_kv_cache_verifies_every_page_and_gets_all_back() {
  run_example "$build/bin/example_kv_cache"
  expect_output server '^[1-9][0-9]+ requests completed and [1-9][0-9]+ aborted$' '^[1-9][0-9]+ pages verified$' \
    '^96 of 96 pages are free again$'
}

test_blob_server_stores_blobs_and_stops_gracefully() {
  run_example "$build/bin/example_blob_server"
  expect_output client '^blob-0 came back whole$' '^blob-100 came back whole$' '^blob-1000000 came back whole$' \
    '^invalid argument: there is no blob named nonesuch'
  expect_output server '^stopped$'
}

run_cases
