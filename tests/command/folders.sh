#!/usr/bin/env bash
# `belay send` and `belay receive` with folders.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/transfer_harness.sh"

input=tree output=out

# Sets up a tree that is to join out/tree, and $before.
prepare_merge() {
  mkdir -p {tree,out/tree}/{common,read-only} tree/new
  local name
  for name in a common/b read-only/c z; do
    echo new >"tree/$name"
    echo old >"out/tree/$name"
  done
  echo new >tree/new/d
  echo kept >out/tree/common/kept
  chmod 555 {tree,out/tree}/read-only tree/new
  before=$(describe_tree out/tree)
}

expect_merge() {
  expect_both_to_succeed
  [[ $(<out/tree/common/kept) == kept ]] || fail "a file that was not sent is gone"
  diff <(describe_tree tree) <(describe_tree out/tree | grep -v kept)
  expect_names out tree
}

expect_nothing_merged() {
  diff <(echo "$before") <(describe_tree out/tree)
  expect_names out tree
}

# Sets $as_user to what runs a command without root's way past permissions.
drop_privilege() {
  as_user=(env)
  ((EUID != 0)) || as_user=(unshare -U)
  "${as_user[@]}" true 2>/dev/null || skip "root ignores permissions, and may not make a user namespace"
}

test_tree_arrives_with_names_links_permissions_and_times() {
  umask 022
  mkdir -p tree/a/b/c tree/empty tree/read-only
  head -c $((3 * mib + 1)) /dev/urandom >tree/a/b/large
  local name
  for name in - -rf ' spaced ' ... $'new\nline' $'caf\xe9' 'back\slash' '*' "$(printf 'n%.0s' {1..255})"; do
    echo "$name" >"tree/a/$name"
  done
  : >tree/a/b/c/nothing
  echo frozen >tree/read-only/file
  ln -s a/b tree/relative
  ln -s /no/such/place tree/dangling
  ln -s .. tree/a/loop
  chmod 400 tree/read-only/file
  chmod 555 tree/read-only
  chmod 1750 tree/empty
  touch -h -d '1969-07-20 20:17:40.123456789' tree tree/a tree/a/b/large tree/relative

  drop_privilege
  start_receiver "${as_user[@]}"
  start_sender
  expect_both_to_succeed
  expect_same_tree tree out
  expect_names . out tree
}

test_many_small_files_arrive() {
  mkdir tree
  seq 1000 | split -l 1 -a 3 - tree/
  ulimit -n 100
  transfer_tree
  expect_same_tree tree out
}

test_what_arrives_takes_its_own_name_inside_a_folder() {
  mkdir -p out model/inner
  echo contents | tee file >model/file
  ln -s model latest
  for input in file model/ latest model/inner/.; do transfer_tree; done
  expect_names out file inner latest model
  cmp file out/file
  expect_same_tree model out/latest

  input=model output=copy/
  transfer_tree
  expect_same_tree model copy
  input=file output=absent/
  expect_both_to_fail 'there is no folder absent/'
}

test_folder_joins_one_of_its_name() {
  prepare_merge
  drop_privilege
  start_receiver "${as_user[@]}"
  start_sender
  expect_merge
}

test_folder_joins_where_renames_take_no_flags() {
  prepare_merge
  fault plain_renames
  start_receiver "${with_fault[@]}"
  start_sender
  expect_merge
}

test_merge_that_fails_at_its_last_step_is_undone() {
  prepare_merge
  drop_privilege
  fault rename_of_z
  start_receiver "${as_user[@]}" env "${with_fault[@]}"
  start_sender
  expect_exit receiver 3 'cannot replace out/tree/z: Input/output error'
  expect_exit sender 5 'cannot replace out/tree/z'
  expect_nothing_merged
}

test_failed_transfer_leaves_everything_as_it_was() {
  prepare_merge
  truncate -s $((2 * halfway)) tree/z
  drop_privilege
  start_receiver "${as_user[@]}"
  start_stopped_sender
  kill -KILL "${pid[sender]}"
  expect_exit sender 137
  expect_exit receiver 5 'the sender failed'
  expect_nothing_merged

  start_receiver "${as_user[@]}"
  start_stopped_sender
  kill -INT "${pid[receiver]}"
  kill -CONT "${pid[sender]}"
  expect_exit receiver 130 interrupted
  expect_exit sender 5 'the receiver failed: interrupted'
  expect_nothing_merged

  fault corrupt
  start_receiver "${with_fault[@]}"
  start_sender
  expect_exit receiver 6 'checksum mismatch'
  expect_exit sender 6
  expect_nothing_merged
}

test_file_that_changes_fails_the_folder() {
  prepare_merge
  truncate -s $((2 * halfway)) tree/z
  start_receiver
  start_stopped_sender
  echo more >>tree/z
  kill -CONT "${pid[sender]}"
  expect_exit sender 3 'tree/z changed while it was being sent'
  expect_exit receiver 5
  expect_nothing_merged
}

test_folder_and_file_never_replace_each_other() {
  prepare_merge
  mkdir tree/clash
  touch out/tree/clash
  before=$(describe_tree out/tree)
  expect_both_to_fail 'cannot replace out/tree/clash, which is a file, with a folder'
  expect_nothing_merged

  output=out/tree/z expect_both_to_fail 'cannot replace out/tree/z, which is a file, with a folder'
  touch common
  input=common output=out/tree expect_both_to_fail 'out/tree/common, which is a folder, with a file'
  diff <(echo "$before" | tail -n +2) <(describe_tree out/tree | tail -n +2) # but for the time of OUTPUT's folder
}

test_links_at_the_destination_are_not_followed() {
  mkdir -p tree out/tree outside
  echo precious >outside/file
  before=$(describe_tree outside)
  echo new | tee tree/file >file
  ln -s ../../outside/file out/tree/file
  ln -s ../outside/file out/file
  transfer_tree
  input='file' transfer_tree
  [[ ! -L out/file && ! -L out/tree/file ]] || fail "a link was kept"

  mkdir tree/folder
  touch tree/folder/file
  ln -s ../../outside out/tree/folder
  expect_both_to_fail 'out/tree/folder, which is a link, with a folder'
  ln -s ../outside out/folder
  input=tree/folder expect_both_to_fail 'out/folder, which is a link, with a folder'
  diff <(echo "$before") <(describe_tree outside)
}

# entry KIND NAME [CONTENTS]: in the folder format, with the mode 0755 and the time 0.
entry() {
  local contents=${3-} header
  printf -v header '\\x%02x' "$1" ${#2} 0xed 1 0 0 0 0 0 0 0 0 0 0 0 0 ${#contents} 0 0 0 0 0 0 0
  printf %b%s "$header" "$2$contents"
}

# expect_entries_refused STATUS PATTERN <ENTRIES
expect_entries_refused() {
  start_receiver </dev/null
  ! "$odd_client" "$address" folder tree || fail "the receiver took the entries"
  expect_exit receiver "$1" "$2"
  expect_names out
  expect_names outside
  expect_names . out outside
}

test_names_from_a_sender_stay_inside() {
  mkdir out outside
  local file=1 folder=2 link=3 end=4 name
  for name in ../../../outside/file "$PWD/outside/file" .. . ''; do
    expect_entries_refused 5 'is not allowed as a name' < <(entry $file "$name" contents)
  done
  expect_entries_refused 5 'is not allowed as a name' < <(entry $folder ..)
  expect_entries_refused 5 'after its end' < <(entry $end ''; entry $end ''; entry $file file)
  expect_entries_refused 5 'nested too deeply' < <(for _ in {1..256}; do entry $folder inner; done)
  expect_entries_refused 3 'File exists' < <(entry $link door "$PWD/outside"; entry $folder door; entry $file file)
  expect_entries_refused 3 'File exists' < <(entry $link door "$PWD/outside/file"; entry $file door contents)

  start_receiver
  for name in .. ../outside/file "$PWD/outside/file"; do
    ! "$odd_client" "$address" file "$name" || fail "the receiver took a file named $name"
    ! "$odd_client" "$address" folder "$name" </dev/null || fail "the receiver took a folder named $name"
  done
  "$odd_client" "$address" folder tree < <(entry $file file contents)
  expect_exit receiver 5
  expect_names outside
}

test_special_files_and_unfinished_transfers_are_left_out_with_a_warning() {
  mkdir -p tree/.belay-0123456789abcdef
  mkfifo $'tree/pipe\e[2J'
  touch tree/.belay-notes
  start_receiver
  start_sender
  expect_exit sender 0 'warning: leaving out tree/pipe\?\[2J, which is a pipe'
  expect_exit receiver 0
  expect_names out .belay-notes
}

test_folder_that_cannot_be_sent_is_refused_before_connecting() {
  mkdir -p "deep$(printf '/twenty-letters-of-it%.0s' {1..255})"
  input=deep transfer_tree # with paths beyond PATH_MAX
  [[ $(find out -type d | wc -l) == 256 ]] || fail "the deepest tree did not arrive"
  expect_refusal 3 'nested over 256 deep' send . "$endpoint:1"

  mkdir tree
  touch tree/private
  chmod 000 tree/private
  drop_privilege
  start sender "${as_user[@]}" "$belay" send tree "$endpoint:1"
  expect_exit sender 3 'cannot open tree/private: Permission denied'
}

test_folder_beyond_the_disk_is_refused_at_once() {
  mkdir tree out
  truncate -s 1T tree/{0..99} || skip "the file system has no room for sparse files"
  expect_both_to_fail 'out/tree needs 100 TiB, and its disk has only'
  expect_names out
}

test_permissions_obey_the_umask_unless_preserved_and_are_never_setuid() {
  mkdir -p tree/shared
  touch tree/program
  chmod 6777 tree/program
  chmod 3777 tree/shared
  umask 027
  mkdir out
  transfer_tree
  [[ $(stat -c %a out/tree/{program,shared}) == $'750\n1750' ]] || fail "$(ls -l out/tree)"
  chmod 600 out/tree/program
  transfer_tree
  [[ $(stat -c %a out/tree/program) == 600 ]] || fail "a replaced file lost its permissions"
  receive_options=(-p)
  transfer_tree
  [[ $(stat -c %a out/tree/{program,shared}) == $'777\n1777' ]] || fail "$(ls -l out/tree)"
}

run_cases
