#!/usr/bin/env bash
# `belay send` and `belay receive`: files, file systems and terminals, for which one transport is enough.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/transfer_harness.sh"

test_paths_may_have_spaces_and_accents() {
  input='résumé du café.txt' output='copie reçue.txt'
  echo contents >"$input"
  transfer
}

test_paths_may_look_like_subcommands_or_lists_or_be_no_utf8() {
  for input in info '[a,b]' $'caf\xe9'; do
    output=$input.copy
    echo contents >"$input"
    transfer
  done
}

test_checksum_is_xxh3() {
  prepare_files
  : >input
  transfer
  expect_output receiver 'xxh3 2d06800538d394c2 verified' # the published hash of no bytes
}

test_new_file_obeys_the_umask_and_a_replaced_one_keeps_its_permissions() {
  prepare_files
  umask 027
  chmod 754 out/file
  transfer
  output=out/new
  transfer
  [[ $(stat -c %a out/file out/new) == $'754\n640' ]] || fail "$(ls -l out)"
}

test_file_keeps_its_permissions_and_time_but_is_never_setuid() {
  echo contents >input
  chmod 6750 input
  touch -d '2020-02-02 02:02:02.123456789' input
  umask 022
  output=copy
  transfer
  [[ $(stat -c '%a %y' copy) == "750 $(stat -c %y input)" ]] || fail "$(ls -l --full-time)"

  chmod 666 input
  receive_options=(--preserve-permissions)
  transfer
  [[ $(stat -c %a copy) == 666 ]] || fail "$(ls -l)"
}

test_symbolic_link_is_followed() {
  prepare_files
  ln -s out/file link
  output='link'
  transfer
  cmp input out/file
}

test_special_and_absent_files_are_refused() {
  mkfifo fifo
  expect_refusal 3 'fifo is not a regular file' send fifo "$endpoint:1"
  expect_refusal 3 'fifo is not a regular file' receive "$endpoint:0" fifo
  expect_refusal 3 'cannot open absent: No such file' send absent "$endpoint:1"
  expect_refusal 3 'cannot create absent/file: No such file' receive "$endpoint:0" absent/file
}

test_input_that_changes_is_not_delivered() {
  prepare_files
  local change
  for change in '--size=-1' '--size=+1' '--size=+0'; do
    touch -d yesterday input
    start_receiver
    start_stopped_sender "$halfway"
    truncate "$change" input
    touch input
    kill -CONT "${pid[sender]}"
    expect_exit sender 3 'input changed while it was being sent'
    expect_exit receiver 5 'the sender failed: input changed'
    expect_output_untouched
  done
}

test_full_disk_fails_both_ends() {
  prepare_files
  local in_own_mounts=(unshare --map-root-user --mount)
  "${in_own_mounts[@]}" mount -t tmpfs none out 2>/dev/null || skip "mounting a small disk needs user namespaces"
  endpoint=tcp://$host # the receiver has another user namespace, which shm need not cross
  # shellcheck disable=SC2016
  start_receiver "${in_own_mounts[@]}" bash -c \
    'mount -t tmpfs -o size=1M none out; echo previous >out/file; "$@"; s=$?; cp -a out after; exit $s' bash
  start_sender
  expect_exit receiver 3 'cannot reserve 8 MiB for out/file: No space left on device'
  expect_exit sender 5 'the receiver failed: .*No space left on device'
  diff -r out after
}

test_without_tmpfile_the_hidden_file_is_renamed_or_removed() {
  prepare_files
  fault no_tmpfile
  start_receiver "${with_fault[@]}"
  compgen -G 'out/.belay-*' >/dev/null || fail "the fallback was not used"
  kill -TERM "${pid[receiver]}"
  expect_exit receiver 143 interrupted
  expect_output_untouched

  start_receiver "${with_fault[@]}"
  start_sender
  expect_success
  expect_no_leftovers
}

test_messages_stay_out_of_the_file_when_standard_descriptors_are_closed() {
  prepare_files
  local closed
  for closed in '>&-' '2>&-' '<&- >&-' '<&- >&- 2>&-'; do
    # The padded secret draws a warning, so there is something to say on both outputs.
    local closing=('BELAY_SECRET= padded' bash -c "exec \"\$@\" $closed" bash)
    start receiver "${closing[@]}" "$belay" receive "$endpoint:0" out/file
    wait_until receiver find_listening_address "${pid[receiver]}"
    start_sender "${closing[@]}"
    expect_success
  done
}

test_progress_shows_only_on_a_terminal() {
  command -v script >/dev/null || skip "script, which provides the terminal, is not installed"
  prepare_files
  start_receiver
  start sender TERM=xterm script -qec "${belay@Q} send input ${address@Q}" /dev/null
  expect_success
  expect_output sender '% .* of 8 MiB .* left'
  ! grep -v '^belay: warning: anyone who can reach' "$logs/receiver.err" || fail "the receiver drew on a file"
}

run_cases
