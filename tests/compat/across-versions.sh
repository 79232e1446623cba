#!/usr/bin/env bash
# The release's binaries and today's talk to each other, both ways round. build-release makes the former.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../command/harness.sh"

release=$build/tests/compat/0.1/bin
today=$build/tests/compat/bin
unset LD_LIBRARY_PATH # which could give both ends the same library

# converse_between SERVER CLIENT PATH SCENARIO...
converse_between() {
  local server=$1 client=$2
  shift 2
  echo "$* with $server as the server"
  start_server server "$server" server "$endpoint:0" "$@"
  start client "$client" client "$address" "$@"
  expect_exit client 0
  expect_exit server 0
  expect_output client "^${*: -1} passed over $transport$"
}

# converse PATH SCENARIO...
converse() {
  need_release
  converse_between "$release/peer" "$today/peer" "$@"
  converse_between "$today/peer" "$release/peer" "$@"
}

need_release() { [[ -e $release/peer ]] || skip "the release was not built: compat.release.build says why"; }

test_checked_path() {
  converse checked messages leases pages atomics offers calls stream bulk
}

test_native_path() {
  case $transport in
    tcp) skip "tcp has no native path" ;;
    # Over sockets, these move bytes only while the owner polls.
    ucx | ofi) converse native leases pages atomics offers calls bulk ;;
    *) converse native leases pages atomics offers calls bulk unattended ;;
  esac
}

test_scarce_credit_and_a_secret() {
  BELAY_SECRET=shared converse automatic credit
}

# So nobody can have bent those tests to fit today's library.
test_release_passes_the_tests_of_the_wire() {
  need_release
  BELAY_PEER=$release/peer BELAY_TEST_TRANSPORTS=$transport \
    python3 -B -m unittest discover --start-directory "$here/../compat/wire"
}

copy_between() {
  start_server receiver "$1" receive "$endpoint:0" copy
  start sender "$2" send file "$address"
  expect_exit sender 0
  expect_exit receiver 0
  cmp file copy
  rm copy
}

test_command_copies_a_file() {
  need_release
  head -c 3000001 /dev/urandom >file
  copy_between "$release/belay" "$belay"
  grep -q 'belay 0.1, which keeps neither permissions nor times' "$logs/sender.err" || fail "there was no warning"
  copy_between "$belay" "$release/belay"
}

test_release_refuses_a_folder_and_standard_input() {
  need_release
  mkdir folder
  echo previous >copy
  local input
  for input in folder -; do
    start_server receiver "$release/belay" receive "$endpoint:0" copy
    expect_refusal 5 'belay 0.1, which takes neither a folder nor standard input' send $input "$address"
    expect_exit receiver 5
    cmp copy <(echo previous)
  done
}

test_release_sends_to_standard_output_but_has_no_name_for_a_folder() {
  need_release
  head -c 3000001 /dev/urandom >file
  start receiver "$belay" receive "$endpoint:0" -
  wait_until receiver read_address "$logs/receiver.err"
  "$release/belay" send file "$address"
  expect_exit receiver 0
  cmp file "$logs/receiver.out"

  start_server receiver "$belay" receive "$endpoint:0" .
  start sender "$release/belay" send file "$address"
  expect_exit sender 5 'has no name to take in it'
  expect_exit receiver 3
}

run_cases
