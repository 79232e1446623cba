# shellcheck shell=bash
# The harness, and the steps of a transfer between processes named sender and receiver.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/harness.sh"

mib=$((1 << 20))
halfway=$((4 * mib)) # through the input of prepare_files, and more than a ring from either end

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
start_receiver() { start_server receiver "$@" "$belay" receive "$endpoint:0" "${output-out/file}"; }
start_sender() { start sender "$@" "$belay" send "${input-input}" "$address"; }

# start_stopped_sender [OFFSET]: returns once it has stopped there. SIGCONT lets it go on.
start_stopped_sender() {
  fault stop "$@"
  start_sender "${with_fault[@]}"
  wait_until sender has_state "${pid[sender]}" T
}

expect_success() {
  expect_exit sender 0
  expect_exit receiver 0
  cmp "${input-input}" "${output-out/file}"
}

transfer() {
  start_receiver env
  start_sender env
  expect_success
}

expect_no_leftovers() { [[ $(ls -A out) == file ]] || fail "out/ holds: $(ls -A out)"; }

expect_output_untouched() {
  cmp out/file <(echo previous)
  expect_no_leftovers
}
