#!/usr/bin/env bash
# That each of the checks of `belay check` can fail: sabotage.cpp breaks the library at both ends.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/harness.sh"

# run_sabotaged SABOTAGE RULES TIMEOUT
run_sabotaged() {
  keep_only_module "$transport"
  local broken=("LD_PRELOAD=$build/tests/command/libbelay_sabotage.so ${preload#*=}" "SABOTAGE=$1")
  start_server listener "${broken[@]}" "$belay" check --listen "$endpoint:0"
  start client "${broken[@]}" "$belay" check "$address" --rule "$2" --timeout "$3"
  expect_exit client 7 'of the checks failed'
  kill -KILL "${pid[listener]}" 2>/dev/null || true
  wait "${pid[listener]}" 2>/dev/null || true
  unset 'pid[listener]'
}

# expect_failure RULE WORDS_OF_THE_CLAIM WORDS_OF_THE_CAUSE
expect_failure() {
  grep -A 2 -E "^$1 +FAILED +.*$2" "$logs/client.out" | grep -qE "^ +(here|at the listener): .*$3" ||
    fail "$1, '$2', did not fail with: $3"
}

# notices SABOTAGE RULE WORDS_OF_THE_CLAIM WORDS_OF_THE_CAUSE
notices() {
  run_sabotaged "$1" "$2" 100s
  expect_failure "${@:2}"
}

# The same for a sabotage that makes the step hang.
times_out() {
  run_sabotaged "$1" "$2" 8s
  expect_failure "$2" "$3" 'time ran out'
}

test_broken_cancels() {
  notices short_writes C1 'spares the writes' 'before a cancelled one is damaged'
  notices late_read C2 'cancelled read' 'landed in memory that was no longer busy'
  notices late_write C2 'cancelled write' 'sent what its source held'
  times_out receive_outlives_its_drop C3 'dropped receive'
  notices short_sends C4 'whole or not at all' 'arrived damaged'
  times_out leaked_regions C5 undone
  notices late_read C7 'stalled owner' 'landed when its owner resumed'
}

test_broken_leases() {
  notices any_token L1 'stale token' 'one bit changed should fail'
  notices gaps_are_lent L1 Scattered 'does not hold its part'
  times_out no_expiry L2 'lease ends'
  notices no_fence L3 'write under way' 'after the fence should fail'
  expect_failure L3 'read under way' 'after the fence should fail'
  notices no_fence L8 'late write' 'a write landed after the fence'
  expect_failure L8 'late read' 'a read saw what the memory held'
  notices fence_aborts L4 spares 'aborted'
  notices failing_fence L5 aborts 'is empty'
  notices short_reads L6 zeroed 'is not zeroed'
  notices endless_renewal L7 renewed 'renewed after its end'
}

test_broken_data() {
  notices short_sends D1 whole 'damaged or out of order'
  notices short_writes D2 'later message' 'was not in place'
  expect_failure D2 'its notification' 'was not in place'
  notices late_write D2 abandoned 'landed on a later one'
  notices no_notifications D3 credit 'did not wait for credit'
  notices wide_access D4 bounds 'without access should fail'
  notices close_only_flushes D5 close 'crashed or aborted|connection broke'
  notices lost_addition D6 Atomics 'each see another value'
  times_out lost_sends D7 'at once'
}

test_broken_failure_handling() {
  notices abort_closes F1 'is lost' 'the peer closed it'
  notices tiny_regions F2 limit 'peer_memory_limit should fail'
  notices late_read F3 aborted 'no longer busy'
  times_out blocking_sends F5 'delays no other'
  notices short_sends F6 'both ways' damaged
  notices tiny_regions speed 'Small writes' 'do not fit'
}

test_step_that_fails_or_hangs_does_not_stop_the_rest() {
  run_sabotaged no_expiry L2,L4,D4 20s
  expect_output client '^L2 +FAILED' '^L4 +held' '^D4 +held' '^2 held, 1 failed'
}

test_listener_that_dies_still_leaves_a_report() {
  run_sabotaged fatal_sends C1,C3,D4 100s
  expect_output client '^C1 +held' '^C3 +FAILED' '^D4 +FAILED' 'cannot connect' '^1 held, 2 failed'
}

run_cases
