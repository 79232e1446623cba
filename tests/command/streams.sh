#!/usr/bin/env bash
# `belay send -` and `belay receive ADDRESS -`.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/transfer_harness.sh"

test_standard_input_of_any_length_arrives() {
  prepare_files
  local size
  for size in 0 1 $((mib / 4)) $((2 * mib)) $((2 * mib + 1)); do
    head -c "$size" /dev/urandom >input
    start_receiver
    "$belay" send - "$address" < <(cat input)
    expect_exit receiver 0
    cmp input out/file
  done
}

test_standard_input_is_read_from_where_it_stands() {
  printf 'header\nbody\n' >file
  output=copy start_receiver
  { read -r _; "$belay" send - "$address"; } <file
  expect_exit receiver 0
  cmp copy <(echo body)
}

test_standard_output_gets_the_data_and_nothing_else() {
  prepare_files
  start_piped_receiver 'cat >piped'
  start_sender
  expect_exit sender 0
  expect_exit receiver 0 '^received .* verified$'
  expect_exit reader 0
  cmp input piped
  [[ ! -e ./- ]] || fail "a file named - was made"
}

test_what_a_slow_program_writes_is_passed_on_at_once() {
  start_piped_receiver 'cat >piped'
  start_piped_sender
  local word
  for word in one two; do
    echo $word >&"$feed"
    wait_until receiver grep -qs $word piped
  done
  exec {feed}>&-
  expect_exit sender 0
  expect_exit receiver 0
}

test_pipes_may_be_non_blocking() {
  command -v perl >/dev/null || skip "perl, which sets O_NONBLOCK, is not installed"
  prepare_files
  # shellcheck disable=SC2016 # for perl to expand
  local non_blocking=(perl -MFcntl -e 'fcntl($_, F_SETFL, O_NONBLOCK) for STDIN, STDOUT; exec @ARGV')
  start_piped_receiver 'sleep 0.3; cat >piped' "${non_blocking[@]}"
  { sleep 0.1; cat input; } | "${non_blocking[@]}" "$belay" send - "$address"
  expect_exit receiver 0
  expect_exit reader 0
  cmp input piped
}

test_reader_that_leaves_fails_both_ends() {
  prepare_files
  start_piped_receiver 'head -c 1 >/dev/null'
  start_sender
  expect_exit receiver 3 'cannot write to standard output: Broken pipe'
  expect_exit sender 5 'the receiver failed: .*Broken pipe'
}

test_sender_that_waits_for_input_can_be_interrupted() {
  prepare_files
  start_receiver
  start_piped_sender
  head -c $halfway input >&"$feed"
  kill -INT "${pid[sender]}"
  expect_exit sender 130 interrupted
  expect_exit receiver 5 'the sender failed: interrupted'
  expect_output_untouched
}

test_sender_that_waits_for_input_notices_a_dead_receiver() {
  prepare_files
  start_receiver
  start_piped_sender
  head -c $halfway input >&"$feed"
  kill -KILL "${pid[receiver]}"
  expect_exit receiver 137
  expect_exit sender 5 'the receiver failed'
}

test_receiver_that_waits_for_its_reader_can_be_interrupted_and_notices_a_dead_sender() {
  prepare_files
  start_receiver_with_stalled_reader
  kill -INT "${pid[receiver]}"
  expect_exit receiver 130 interrupted
  expect_exit sender 5 'the receiver failed: interrupted'

  kill "${pid[reader]}"
  start_receiver_with_stalled_reader
  kill -KILL "${pid[sender]}"
  expect_exit sender 137
  expect_exit receiver 5 'the sender failed'
}

test_unusable_streams_are_refused() {
  start closed bash -c 'exec "$@" <&-' bash "$belay" send - "$endpoint:1"
  expect_exit closed 3 'standard input is closed'
  start closed bash -c 'exec "$@" >&-' bash "$belay" receive "$endpoint:0" -
  expect_exit closed 3 'standard output is closed'
  start folder bash -c 'exec "$@" <.' bash "$belay" send - "$endpoint:1"
  expect_exit folder 3 'standard input is a folder'
  start both bash -c 'echo secret | "$@"' bash "$belay" send --secret-file /dev/stdin - "$endpoint:1"
  expect_exit both 2 'both the secret and the data'
}

test_stream_needs_a_name_and_a_folder_is_no_stream() {
  prepare_files
  output=out start_receiver
  input=- start_sender
  expect_exit receiver 3 'out is a folder, and what was sent has no name'
  expect_exit sender 5 'has no name'
  expect_output_untouched

  start_piped_receiver 'cat >piped'
  input=out start_sender
  expect_exit receiver 3 'a folder cannot go to standard output'
  expect_exit sender 5 'tar c'
  expect_exit reader 0
  [[ ! -s piped ]] || fail "the reader got something"
}

run_cases
