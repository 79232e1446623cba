#!/usr/bin/env bash
# `belay send` and `belay receive`: what must hold on every transport.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/transfer_harness.sh"

test_real_file_arrives_identical() {
  input=$(g++ -print-prog-name=cc1plus) || skip "g++, whose cc1plus is the file, is not installed"
  output=copy
  (($(stat -c %s "$input") > 30000000)) || skip "$input is under 30 MB"
  transfer
  expect_output sender "^sent .* MiB over $transport in .*B/s.*verified$"
  expect_output receiver "^received .* MiB over $transport in .*B/s.*verified$"
  tail -n 1 "$logs/sender.out"
}

test_sizes_around_a_slot_and_the_ring() {
  prepare_files
  local size
  for size in 0 1 $((mib / 4 + 1)) $((2 * mib)) $((2 * mib + 1)); do
    head -c "$size" /dev/urandom >input
    transfer
  done
  expect_no_leftovers
}

test_pipe_and_folder_arrive() {
  prepare_files
  start_piped_receiver 'cat >piped'
  "$belay" send - "$address" < <(cat input)
  expect_exit receiver 0
  expect_exit reader 0
  cmp input piped

  mv input out
  input=out output=copy transfer_tree
  expect_same_tree out copy
}

peak_memory() { awk '$1 == "VmHWM:" {print $2 * 1024}' "/proc/${pid[$1]}/status"; }

test_memory_does_not_grow_with_the_file() {
  prepare_files
  local size=$((96 * mib)) end idle growth
  truncate -s $size input
  start_receiver
  idle=$(peak_memory receiver)
  start_stopped_sender $((size - mib))
  for end in sender receiver; do
    growth=$(($(peak_memory $end) - idle))
    ((growth < size / 2)) || fail "the $end took $growth bytes more than an idle command, for a file of $size"
  done
  kill -CONT "${pid[sender]}"
  expect_success
}

test_killed_sender_leaves_the_output_untouched() {
  prepare_files
  start_receiver
  start_stopped_sender
  expect_output_untouched
  kill -KILL "${pid[sender]}"
  expect_exit sender 137
  expect_exit receiver 5 'the sender failed'
  expect_output_untouched
}

test_killed_receiver_leaves_no_temporary_file() {
  prepare_files
  start_receiver
  [[ $(stat -f -c %T out) =~ ext|xfs|btrfs|tmpfs|overlay ]] || skip "the file system may lack O_TMPFILE"
  start_stopped_sender
  kill -KILL "${pid[receiver]}"
  expect_exit receiver 137
  kill -CONT "${pid[sender]}"
  expect_exit sender 5 'the receiver failed'
  expect_output_untouched
}

test_interrupted_sender_tells_the_receiver() {
  prepare_files
  start_receiver
  start_stopped_sender
  kill -INT "${pid[sender]}"
  kill -CONT "${pid[sender]}"
  expect_exit sender 130 interrupted
  expect_exit receiver 5 'the sender failed: interrupted'
  expect_output_untouched
}

test_interrupted_receiver_tells_the_sender() {
  prepare_files
  start_receiver
  start_stopped_sender
  kill -INT "${pid[receiver]}"
  kill -CONT "${pid[sender]}"
  expect_exit receiver 130 interrupted
  expect_exit sender 5 'the receiver failed: interrupted'
  expect_output_untouched
}

test_receiver_can_be_interrupted_while_the_sender_is_stalled() {
  prepare_files
  start_receiver
  start_stopped_sender
  kill -INT "${pid[receiver]}"
  expect_exit receiver 130 interrupted
  expect_output_untouched
}

test_disk_that_fills_halfway_fails_both_ends() {
  prepare_files
  fault disk_full
  start_receiver "${with_fault[@]}"
  start_sender
  expect_exit receiver 3 'cannot write out/file: No space left on device'
  expect_exit sender 5 'the receiver failed: .*No space left on device'
  expect_output_untouched
}

test_corruption_is_caught_by_the_checksum() {
  prepare_files
  fault corrupt
  start_receiver "${with_fault[@]}"
  start_sender
  expect_exit receiver 6 'checksum mismatch'
  expect_exit sender 6 'checksum mismatch'
  expect_output_untouched
}

test_second_sender_is_refused_without_harm() {
  prepare_files
  start_receiver
  start_stopped_sender
  expect_refusal 4 "${address##*:}" send input "$address"
  kill -CONT "${pid[sender]}"
  expect_success
}

run_cases
