#!/usr/bin/env bash
# The command's help, and its answers to mistakes: the cause, and an exit code for the kind.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/harness.sh"

test_version_is_that_of_the_project() {
  start version "$belay" --version
  expect_exit version 0
  expect_output version "^belay ${BELAY_VERSION-[0-9.]+}$"
}

test_every_help_has_examples() {
  local subcommand
  for subcommand in '' send receive perf check info; do
    start help "$belay" ${subcommand:+"$subcommand"} --help
    expect_exit help 0
    expect_output help '^Examples:' "^  belay $subcommand"
  done
}

test_bad_arguments_are_named() {
  expect_refusal 2 'info, send, receive and perf'
  expect_refusal 2 sned sned
  expect_refusal 2 ADDRESS send file
  expect_refusal 2 ADDRESS perf --listen
  expect_refusal 2 "'jump' is not one of send, write" perf --operation jump
  expect_refusal 2 "'0' is not a duration" perf --duration 0
  expect_refusal 2 "'soon' is not a duration" receive --timeout soon "$endpoint:0" output
  expect_refusal 2 in-flight perf --in-flight 0
  expect_refusal 2 "'pigeon' is not one of shm, tcp" perf --transport pigeon
  expect_refusal 2 'not both' perf "$endpoint:1" --transport shm
  local size
  for size in k 4x -1 1e30 nan '4 0' 4kk; do
    expect_refusal 2 "'$size' is not a size" perf --size="$size"
  done
}

test_bad_check_arguments_are_named() {
  expect_refusal 2 ADDRESS check
  expect_refusal 2 "'C6' is not a rule that can be tried: C1, C2" check "$endpoint:1" --rule C1,C6
  expect_refusal 2 excludes check --listen "$endpoint:0" --rule C1
  expect_refusal 2 "'0' is not a duration" check "$endpoint:1" --timeout 0
}

test_bad_verbs_options_are_named_by_every_subcommand() {
  touch file
  local words command
  for words in "send file $endpoint:1" "receive $endpoint:0 output" "perf -t $transport" "check $endpoint:1" info; do
    read -ra command <<<"$words"
    expect_refusal 2 '--verbs: .*traffic_class is "256", but takes a number from 0 to 255' "${command[@]}" --verbs traffic_class=256
    BELAY_VERBS_ACK_TIMEOUT=14 expect_refusal 2 'BELAY_VERBS_ACK_TIMEOUT is "14", but takes a time with its unit' "${command[@]}"
  done
  expect_refusal 2 '--verbs: .*"tos" is no verbs option; those are device, port' info --verbs tos=1
  expect_refusal 2 "--verbs takes NAME=VALUE, and not 'mtu'" info --verbs mtu
  expect_refusal 2 'mtu is "", but takes a power of two' info --verbs mtu=
  BELAY_VERBS_TOS=1 expect_refusal 2 'those are BELAY_VERBS_DEVICE, ' info
}

test_sizes_are_read_as_people_type_them() {
  start perf "$belay" perf -t "$transport" -o write -d 1ms -s '0,512B,4k,4K,4KiB,4Ki,4 KiB,4kB,1M,1.5M,1MB' --json
  expect_exit perf 0
  local sizes
  sizes=$(sed -n 's/.*"size": //p' "$logs/perf.out" | tr -d '\n')
  [[ $sizes == 0,512,4096,4096,4096,4096,4096,4000,1048576,1572864,1000000, ]] || fail "the sizes were read as $sizes"
}

test_size_beyond_the_machine_is_named() {
  expect_refusal 1 'cannot allocate' perf -t "$transport" -o write -s 1000000G
}

test_output_that_cannot_be_written_is_a_failure() {
  local flag
  for flag in --version --help; do
    # shellcheck disable=SC2016
    start full bash -c '"$@" >/dev/full' bash "$belay" "$flag"
    expect_exit full 3 'cannot write to standard output'
  done
}

test_results_for_a_closed_output_are_a_failure() {
  local words
  for words in --version info "perf -t $transport -o write -s 8 -d 1ms"; do
    start closed bash -c "exec \"\$0\" $words <&- >&-" "$belay"
    expect_exit closed 3 'cannot write to standard output: Bad file descriptor'
  done
}

test_perf_starts_its_peer_with_standard_input_and_error_closed() {
  start perf BELAY_SECRET=shared bash -c 'exec "$@" <&- 2>&-' bash "$belay" perf -t "$transport" -o write -s 8 -d 1ms
  expect_exit perf 0
  expect_output perf "^$transport +write"
}

test_nothing_is_coloured_or_redrawn_off_a_terminal() {
  export TERM=xterm-256color
  echo contents >file
  start_server receiver "$belay" receive "$endpoint:0" output
  start sender "$belay" send file "$address"
  start help "$belay" --help
  start perf "$belay" perf -t "$transport" -o send -s 8 -d 1ms
  local name
  for name in sender receiver help perf; do expect_exit $name 0; done
  expect_refusal 2 sned sned
  ! grep '[[:cntrl:]]' "$logs"/* || fail "there are control characters"
}

test_malformed_address_is_a_usage_error() {
  touch file
  expect_refusal 2 no-port send file no-port
  expect_refusal 2 99999 receive "$host:99999" output
  [[ ! -e output ]] || fail "the output was created"
}

test_port_in_use_then_nobody_listening() {
  touch file
  start_server receiver "$belay" receive "$endpoint:0" output
  expect_refusal 4 'in use' receive "$address" other
  kill -INT "${pid[receiver]}"
  expect_exit receiver 130 interrupted
  expect_refusal 4 "${address##*:}" send file "$address"
}

test_wrong_subcommand_at_the_other_end_is_noticed() {
  touch file
  start_server listener "$belay" perf --listen "$endpoint:0"
  expect_refusal 5 'does not speak this file transfer protocol' send file "$address"
}

run_cases
