# shellcheck shell=bash
# The harness, and the steps of a transfer between processes named sender and receiver.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/harness.sh"

mib=$((1 << 20))
halfway=$((4 * mib)) # through the input of prepare_files, and more than a ring from either end
send_options=() receive_options=()
# shellcheck disable=SC2034 # for the suites
odd_client=$build/bin/belay_odd_client

# Makes ./input, and an out/file that the transfer is to replace.
prepare_files() {
  head -c $((2 * halfway)) /dev/urandom >input
  mkdir out
  echo previous >out/file
}

# fault KIND [OFFSET]: sets $with_fault to the variables that make file_faults.cpp do it.
fault() {
  with_fault=("LD_PRELOAD=$build/tests/command/libbelay_file_faults.so"
    "FILE_FAULT=$1" "FILE_FAULT_OFFSET=${2-$halfway}")
}

# Both take what goes in front of the command: variables, or a program that runs it.
start_receiver() {
  start_server receiver "$@" "$belay" receive "${receive_options[@]}" "$endpoint:0" "${output-out/file}"
}
start_sender() { start sender "$@" "$belay" send "${send_options[@]}" "${input-input}" "$address"; }

# start_piped_receiver SCRIPT [COMMAND...]: its standard output goes to SCRIPT, a process named reader.
start_piped_receiver() {
  [[ -p drain ]] || mkfifo drain
  start reader bash -c "exec <drain; $1"
  start receiver bash -c 'exec "$@" >drain' bash "${@:2}" "$belay" receive "${receive_options[@]}" "$endpoint:0" -
  wait_until receiver read_address "$logs/receiver.err"
}

# Also starts the sender, and returns once data flows.
start_receiver_with_stalled_reader() {
  rm -f first drain
  start_piped_receiver 'head -c 1 >first; exec sleep 300'
  start_sender env
  wait_until reader test -s first
}

# Its standard input is what is written to the descriptor $feed.
start_piped_sender() {
  mkfifo source
  input=- start_sender bash -c 'exec "$@" <source' bash
  # shellcheck disable=SC2034 # for the suites
  exec {feed}>source
}

# start_stopped_sender [OFFSET]: returns once it has stopped there. SIGCONT lets it go on.
# shellcheck disable=SC2120 # its argument is optional
start_stopped_sender() {
  fault stop "$@"
  start_sender "${with_fault[@]}"
  wait_until sender has_state "${pid[sender]}" T
}

expect_both_to_succeed() {
  expect_exit sender 0
  expect_exit receiver 0
}

expect_success() {
  expect_both_to_succeed
  cmp "${input-input}" "${output-out/file}"
}

transfer_tree() {
  start_receiver env
  start_sender env
  expect_both_to_succeed
}

transfer() {
  transfer_tree
  cmp "${input-input}" "${output-out/file}"
}

# expect_both_to_fail PATTERN, of the receiver's refusal.
expect_both_to_fail() {
  start_receiver env
  start_sender env
  expect_exit receiver 3 "$1"
  expect_exit sender 5 "the receiver failed: .*$1"
}

# Prints every path, with its kind, permissions, time, and contents or target.
describe_tree() {
  (cd "$1" && find . -printf '%p %y %m %T@ %l\n' | sort && find . -type f -exec cksum {} + | sort)
}

expect_same_tree() { diff <(describe_tree "$1") <(describe_tree "$2"); }

# expect_names FOLDER [NAME...]
expect_names() { [[ $(ls -A "$1") == "$(printf '%s\n' "${@:2}")" ]] || fail "$1 holds: $(ls -A "$1")"; }

expect_no_leftovers() { expect_names out file; }

expect_output_untouched() {
  cmp out/file <(echo previous)
  expect_no_leftovers
}
