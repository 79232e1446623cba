#!/usr/bin/env bash
# `belay check` against the real library. check_notices.sh has it against a broken one.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/harness.sh"

# The limit only turns a hang into a failure.
check=("$belay" check --timeout 250s)

start_listener() { start_server listener "$@" "$belay" check --listen "$endpoint:0"; }

test_every_rule_holds_or_says_why_it_was_not_tried() {
  keep_only_module "$transport"
  start_listener "$preload" BELAY_SECRET=open-sesame BELAY_VERBS_SEND_QUEUE_DEPTH=64
  start client "$preload" BELAY_SECRET=open-sesame "${check[@]}" "$address" --verbs rnr_timer=1ms
  expect_exit client 0
  expect_output client "^Transport: $transport$" '^Reason: .' '^Secret: in use$' '^Locked-memory limit' '^belay [0-9]' \
    '^Verbs options: send_queue_depth=64$' '^Verbs options: rnr_timer=1ms$' '^[0-9]+ held, 0 failed, 12 not tried, in ' \
    "^$transport +"{send,write,read}" +"{'8 B','[0-9]+ [KM]iB'}" .*B/s" "^$transport +fetch-add +8 B"
  ! grep open-sesame "$logs"/* || fail "the secret was printed"

  local rules rule
  rules=$(grep -oP '^\| \K[A-Z][0-9]+(?= \|)' "$here/../../docs/guarantees.md")
  for rule in $rules; do expect_output client "^$rule +(held|not tried) +[A-Za-z]"; done
  [[ ! -s $logs/listener.err ]] || fail "the listener complained"
}

test_path_is_insisted_on() {
  keep_only_module "$transport"
  start_listener "$preload"
  start checked "$preload" "${check[@]}" "${address#*://}" --rule l3,L8,D2 --path checked
  expect_exit checked 0
  expect_output checked '^L8 +held .*\(checked, fenced in ' '^7 held, 0 failed, 0 not tried'
  start native "$preload" "${check[@]}" "$address" --rule L4 --path native
  expect_exit native 0
  if [[ $transport == tcp ]]; then
    expect_output native '^L4 +not tried' 'at the listener: .*Path::native is impossible'
  else
    expect_output native '^L4 +held .*\(native, by '
  fi
}

test_listener_outlasts_strays_and_clients_that_stop_or_die() {
  keep_only_module "$transport"
  start_listener "$preload"
  start silent "$build/bin/belay_odd_client" "$address" silent 40
  wait_until silent grep -q connected "$logs/silent.out"
  expect_refusal 5 'is not .belay perf' perf "$address"
  start stranger "$preload" BELAY_SECRET=guess "${check[@]}" "$address"
  expect_exit stranger 4 secret

  local name
  for name in stopped killed; do
    start $name "$preload" "${check[@]}" "$address"
    wait_until $name grep -q '^C2' "$logs/$name.out"
    kill -STOP "${pid[$name]}"
  done
  kill -KILL "${pid[killed]}"
  expect_exit killed 137

  start first "$preload" "${check[@]}" "$address" --rule L3,D6
  start second "$preload" "${check[@]}" "$address" --rule C2,F5
  expect_exit first 0
  expect_exit second 0
}

test_this_host_is_reported_even_without_a_listener() {
  keep_only_module "$transport"
  start_server other "$belay" perf --listen "$endpoint:0"
  start client "$preload" "${check[@]}" "$address"
  expect_exit client 5 'is not .belay check --listen'
  kill "${pid[other]}"
  expect_exit other 143
  start client "$preload" "${check[@]}" "$address"
  expect_exit client 4 'nobody is listening'
  expect_output client '^== This host$' '^Transports$'
}

run_cases
