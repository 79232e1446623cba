#!/usr/bin/env bash
# `belay send` over two rails. It needs the devices of tests/rails-on-soft-roce.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/transfer_harness.sh"

size=$((24 * mib)) halfway=$((12 * mib))
send_options=(--verbs 'devices=rxe0,rxe2')

# The receiver lists its devices the other way round, so the ends have to pair them.
start_both() {
  prepare_files
  start_receiver BELAY_VERBS_DEVICES=rxe3,rxe1
  "$@"
}

# written_over DEVICE: by the sender's log.
written_over() { sed -n "s/.*the rail from $1 .* wrote \([0-9]*\) bytes.*/\1/p" "$logs/sender.err"; }

# drop_packets add|delete INTERFACE...
drop_packets() {
  local interface
  for interface in "${@:2}"; do echo "qdisc $1 dev $interface root netem loss 100%"; done | tc -batch -
}

test_each_rail_carries_a_third() {
  size=$((64 * mib)) halfway=$((32 * mib)) # long enough for the emulated machine's hiccups to even out
  start_both start_sender BELAY_LOG=info
  expect_success
  expect_output sender '^  rxe0 to rxe1: .* MiB$' '^  rxe2 to rxe3: .* MiB$'
  cat "$logs/sender.out"
  local device
  for device in rxe0 rxe2; do
    (($(written_over $device) >= size / 3)) || fail "$device carried $(written_over $device) of $size bytes"
  done
}

# lose_rail DEVICE INTERFACE...
lose_rail() {
  BELAY_LOG=info start_both start_stopped_sender
  drop_packets add "${@:2}"
  kill -CONT "${pid[sender]}"
  local status=0
  wait_until sender has_ended "${pid[sender]}" || status=$?
  drop_packets delete "${@:2}"
  ((status == 0)) || exit $status
  expect_success
  cat "$logs/sender.out"
  expect_output sender "^  $1 to .*, failures: "
  (($(written_over "$1") > 0 && $(written_over "$1") <= halfway)) || fail "$1 carried $(written_over "$1") bytes"
}

test_file_outlives_the_first_rail() { lose_rail rxe0 veth0 veth1; }

test_file_outlives_the_second_rail() { lose_rail rxe2 veth2 veth3; }

test_name_that_is_no_device_is_refused_with_those_that_are() {
  local problem='names rxe9, but the RDMA devices here are .*rxe2'
  touch input
  expect_refusal 2 "$problem" receive --verbs devices=rxe0,rxe9 "$host:0" copy
  start_server receiver "$belay" receive "$host:0" copy
  expect_refusal 2 "$problem" send --verbs devices=rxe9 input "$address"
}

test_release_gets_one_rail() {
  local release=$build/tests/compat/0.1/bin/belay
  [[ -e $release ]] || skip "the release was not built"
  head -c 3000001 /dev/urandom >input
  start_server receiver "$release" receive verbs://192.0.2.2:0 copy
  "$belay" send "${send_options[@]}" input "$address"
  expect_exit receiver 0
  start_server receiver BELAY_VERBS_DEVICES=rxe3,rxe1 "$belay" receive verbs://192.0.2.2:0 second
  "$release" send copy "$address"
  expect_exit receiver 0
  cmp input second
}

run_cases
