#!/usr/bin/env bash
# The secret: where it comes from, whom it keeps out, and the warning of a listener that has none.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/transfer_harness.sh"

secret='correct horse'
advice='same BELAY_SECRET or --secret-file'
exposed='warning: anyone who can reach .* BELAY_SECRET'
quick=(-o write -s 8 -d 1ms)

expect_silence() { [[ ! -s $logs/$1.err ]] || fail "$1 wrote to standard error"; }

start_guarded_peer() { start_server listener "BELAY_SECRET=$secret" "$belay" perf --listen "$endpoint:0"; }

# start_client_with_file CONTENTS, which may have backslash escapes.
start_client_with_file() {
  printf %b "$1" >key
  start client "$belay" perf "$address" "${quick[@]}" --secret-file key
}

test_receiver_waits_on_for_a_sender_with_the_right_secret() {
  prepare_files
  start_receiver "BELAY_SECRET=$secret"
  start_sender BELAY_SECRET=wrong
  expect_exit sender 4 "different secret.*$advice"
  start_sender env
  expect_exit sender 4 "has a secret, and this end has none.*$advice"
  expect_output_untouched

  start_sender "BELAY_SECRET=$secret"
  expect_success
  ! grep -F "$secret" "$logs"/* || fail "the secret was printed"
}

test_sender_with_a_secret_refuses_a_receiver_without() {
  prepare_files
  start_receiver env
  start_sender "BELAY_SECRET=$secret"
  expect_exit sender 4 "has no secret.*$advice"
  start_sender env
  expect_success
}

test_file_wins_over_the_variable() {
  prepare_files
  echo "$secret" >key
  start_server receiver BELAY_SECRET=one "$belay" receive --secret-file key "$endpoint:0" out/file
  start_sender BELAY_SECRET=one
  expect_exit sender 4 "$advice"
  start sender BELAY_SECRET= "$belay" send --secret-file key input "$address"
  expect_success
}

test_file_may_be_a_pipe() {
  start_guarded_peer
  echo "$secret" | "$belay" perf "$address" "${quick[@]}" --secret-file /dev/stdin
  "$belay" perf "$address" "${quick[@]}" --secret-file <(printf %s "${secret:0:3}"; sleep 0.2; echo "${secret:3}")
}

test_what_editors_add_to_a_file_is_dropped() {
  start_guarded_peer
  local contents
  for contents in "$secret" "$secret\n" "$secret\r\n" "\xef\xbb\xbf$secret\r\n"; do
    start_client_with_file "$contents"
    expect_exit client 0
    expect_silence client
  done
}

test_what_people_add_to_a_file_counts_and_is_pointed_out() {
  start_guarded_peer
  local contents
  for contents in "$secret\n\n" "$secret \r\n" "$secret\r" "\t$secret"; do
    start_client_with_file "$contents"
    expect_exit client 4 'warning: the secret in key includes the white space'
  done
  start_client_with_file "'$secret'\n"
  expect_exit client 4 'includes the quotation marks'
  start_client_with_file "export BELAY_SECRET='$secret'\n"
  expect_exit client 4 'includes the words BELAY_SECRET='
}

test_every_byte_of_a_binary_key_counts() {
  printf '\xff\xfe\x01\x02\0a ' >binary
  start_server listener "$belay" perf --listen "$endpoint:0" --secret-file binary
  start_client_with_file '\xff\xfe\x01\x02\0b '
  expect_exit client 4 "$advice"
  start_client_with_file '\xff\xfe\x01\x02\0a '
  expect_exit client 0
  expect_silence client
}

test_unusable_secret_is_refused_with_its_cause() {
  touch empty
  printf ' \r\n\r\n' >blank
  printf '\xff\xfea\0\r\0\n\0' >little
  printf '\xfe\xff\0a' >big
  local receive=(receive "$endpoint:0" output --secret-file)
  expect_refusal 3 "secret file 'missing': No such file" "${receive[@]}" missing
  expect_refusal 3 "secret file '': No such file" "${receive[@]}" ''
  expect_refusal 3 "secret file '.': Is a directory" "${receive[@]}" .
  expect_refusal 3 "'empty' is empty" "${receive[@]}" empty
  expect_refusal 3 "'blank' is empty or blank" "${receive[@]}" blank
  expect_refusal 3 UTF-16 "${receive[@]}" little
  expect_refusal 3 UTF-16 "${receive[@]}" big
  expect_refusal 3 'too large' "${receive[@]}" /dev/zero
  BELAY_SECRET='' expect_refusal 2 'BELAY_SECRET is empty' receive "$endpoint:0" output
  expect_refusal 2 --secret receive "$endpoint:0" output --secret=word
  [[ ! -e output ]] || fail "the output was created"
}

test_file_without_permission_is_refused() {
  echo "$secret" >key
  chmod 000 key
  # In a user namespace that maps nobody, not even root may read it.
  local without_privilege=(env)
  [[ ! -r key ]] || without_privilege=(unshare -U)
  "${without_privilege[@]}" true 2>/dev/null || skip "root reads every file, and may not make a user namespace"
  start receiver "${without_privilege[@]}" "$belay" receive "$endpoint:0" output --secret-file key
  expect_exit receiver 3 "secret file 'key': Permission denied"
}

# A client with a secret refuses a peer without it, so success shows that the peer has it.
test_local_peer_of_perf_gets_the_secret() {
  local perf=("$belay" perf -t "$transport,$transport" --host "$host" "${quick[@]}")
  BELAY_SECRET=$secret "${perf[@]}"
  printf 'a\0b\r\n\n' | BELAY_SECRET=other "${perf[@]}" --secret-file /dev/stdin
}

# Sets $alone to what runs a command in a network of its own, where 192.0.2.9 is a local address.
prepare_own_network() {
  # shellcheck disable=SC2016 # for the inner shell to expand
  alone=(unshare -rn sh -c 'PATH=$PATH:/usr/sbin; ip link set lo up && ip address add 192.0.2.9 dev lo && exec "$@"' sh)
  "${alone[@]}" true 2>/dev/null || skip "this needs ip, and permission to make a network namespace"
}

# listen_briefly COMMAND..., as a process named listener.
listen_briefly() {
  start_server listener "$@"
  kill -TERM "${pid[listener]}"
  expect_exit listener 143
}

# expect_warnings yes|no HOST...
expect_warnings() {
  local bound warned
  for bound in "${@:2}"; do
    listen_briefly "${alone[@]}" "$belay" receive "$bound:0" output
    warned=$(grep -qE "$exposed" "$logs/listener.err" && echo yes || echo no)
    [[ $warned == "$1" ]] || fail "whether it warned on $bound: $warned"
  done
}

test_listener_beyond_loopback_warns_unless_it_has_a_secret() {
  prepare_own_network
  expect_warnings yes 0.0.0.0 0 tcp://192.0.2.9
  expect_warnings no 127.0.0.1 tcp://127.8.9.10 127.1 2130706433

  listen_briefly "${alone[@]}" "$belay" perf --listen 0.0.0.0:0
  grep -qE "$exposed" "$logs/listener.err" || fail "perf did not warn"
  listen_briefly "BELAY_SECRET=$secret" "${alone[@]}" "$belay" perf --listen 0.0.0.0:0
  expect_silence listener
}

test_ipv6_listener_beyond_loopback_warns() {
  prepare_own_network
  "${alone[@]}" grep -qs lo /proc/net/if_inet6 || skip "this machine has no IPv6"
  expect_warnings yes '[::]' '[::ffff:192.0.2.9]' '[::ffff:0.0.0.0]'
  expect_warnings no '[::1]' 'tcp://[0:0::1]' '[::ffff:127.0.0.2]'
}

run_cases
