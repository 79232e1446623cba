# shellcheck shell=bash
# What the suites share. A suite sources this, defines test_* functions, and ends with run_cases. Run it as
#
#   SUITE.sh BUILD_DIRECTORY TRANSPORT://HOST [CASE...]
#
# Each case runs in an empty directory. The output of a process that it names is in $logs/NAME.out and .err.
set -euo pipefail

(($# >= 2)) || { echo "usage: $0 BUILD_DIRECTORY TRANSPORT://HOST [CASE...]" >&2; exit 2; }
build=$(realpath "$1") endpoint=$2 cases=("${@:3}")
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
belay=$build/bin/belay
transport=${endpoint%%://*}
host=${endpoint#*://}
export here host
skipped_status=77

unset BELAY_TRANSPORT BELAY_SECRET "${!BELAY_VERBS_@}"
export LC_ALL=C
export ASAN_OPTIONS=verify_asan_link_order=0:${ASAN_OPTIONS-} # file_faults is loaded first

fail() { echo "FAILED: $*" >&2; exit 1; }
skip() { echo "SKIPPED: $*"; exit $skipped_status; }

# ---- Processes

declare -A pid

# start NAME [VARIABLE=VALUE...] COMMAND...
start() {
  : >"$logs/$1.out" 2>"$logs/$1.err"
  # A script's background jobs would otherwise ignore Ctrl-C.
  env --default-signal=INT "${@:2}" >"$logs/$1.out" 2>"$logs/$1.err" &
  pid[$1]=$!
}

# expect_exit NAME STATUS [PATTERN_OF_ITS_ERROR]
expect_exit() {
  local status=0
  wait "${pid[$1]}" 2>/dev/null || status=$?
  unset "pid[$1]"
  ((status == $2)) || fail "$1 exited with $status, not $2"
  if (($# > 2)); then grep -qE -- "$3" "$logs/$1.err" || fail "the error of $1 does not match: $3"; fi
}

# expect_output NAME PATTERN...
expect_output() {
  local pattern
  for pattern in "${@:2}"; do
    grep -qE -- "$pattern" "$logs/$1.out" || fail "the output of $1 does not match: $pattern"
  done
}

# expect_json FILE JQ_CONDITION...
expect_json() {
  command -v jq >/dev/null || skip "jq, which reads the JSON, is not installed"
  local condition
  for condition in "${@:2}"; do
    [[ $(jq "$condition" "$1") == true ]] || fail "${1##*/} does not satisfy: $condition"
  done
}

# expect_refusal STATUS PATTERN_OF_THE_ERROR ARGUMENT_OF_BELAY...
expect_refusal() {
  start refused "$belay" "${@:3}"
  expect_exit refused "$1" "$2"
  [[ ! -s $logs/refused.out ]] || fail "belay ${*:3} wrote to standard output"
}

# has_state PID LETTER, as ps shows it.
has_state() { grep -qs "^State:.$2" "/proc/$1/status"; }
has_ended() { [[ ! -e /proc/$1 ]] || has_state "$1" Z; }

# wait_until NAME CONDITION...: the limit only turns a hang into a failure.
wait_until() {
  local deadline=$((SECONDS + 200))
  until "${@:2}"; do
    if has_ended "${pid[$1]}" || ((SECONDS > deadline)); then
      "${@:2}" || fail "$1 never got to: ${*:2}"
    fi
    sleep 0.02
  done
}

# Only a whole line counts, as a server may print it in pieces.
read_address() {
  local line
  while IFS= read -r line; do
    [[ $line == 'listening on '* ]] || continue
    address=${line#listening on }
    return 0
  done <"$1"
  return 1
}

# find_listening_address PID: sets $address, for a server that cannot print it.
find_listening_address() {
  local sockets port
  sockets=$(readlink "/proc/$1/fd/"* | tr '\n' ' ')
  port=$(awk -v own="$sockets" '$4 == "0A" && index(own, "socket:[" $10 "]") { print substr($2, 10); exit }' /proc/net/tcp)
  [[ $port ]] && address=$endpoint:$((16#$port))
}

# start_server NAME COMMAND...: returns once it listens, with $address set.
start_server() {
  start "$@"
  wait_until "$1" read_address "$logs/$1.out"
}

# run_example PROGRAM: as two processes, named server and client.
run_example() {
  start_server server "$1" server "$endpoint:0"
  start client "$1" client "$address"
  expect_exit client 0
  expect_exit server 0
  expect_output client "^connected over $transport$"
}

# keep_only_module NAME: copies the library, with at most that module in lib/belay here. $preload selects the copy.
# The other modules are slow to start, above all in an emulator.
keep_only_module() {
  mkdir -p lib/belay
  cp -P "$build"/lib/libbelay.so* lib
  [[ ! -e $build/lib/belay/libbelay_$1.so ]] || cp "$build/lib/belay/libbelay_$1.so" lib/belay
  # shellcheck disable=SC2034 # it is for the suites
  preload=LD_PRELOAD=$PWD/lib/libbelay.so
}

# ---- Running cases

clean_up() {
  local status=$? id
  for id in "${pid[@]}"; do kill -KILL "$id" 2>/dev/null || true; done
  wait 2>/dev/null
  if ((status != 0 && status != skipped_status)); then tail -v -n 40 "$logs"/* >&2 || true; fi
  chmod -R u+rwx "$scratch"
  rm -rf "$scratch"
}

run_case() {
  scratch=$(mktemp -d)
  logs=$scratch/logs
  trap clean_up EXIT
  mkdir "$logs" "$scratch/work"
  cd "$scratch/work"
  "test_$1"
}

run_cases() {
  ((${#cases[@]})) || mapfile -t cases < <(compgen -A function test_ | sed 's/^test_//')
  local name passed=0 failed=0 skipped=0
  set +e
  for name in "${cases[@]}"; do
    # Not as a condition, inside which bash would ignore set -e.
    (set -e; run_case "$name")
    case $? in
      0) echo "ok      $name"; ((++passed)) ;;
      "$skipped_status") echo "skipped $name"; ((++skipped)) ;;
      *) echo "FAILED  $name"; ((++failed)) ;;
    esac
  done
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0)) || exit 1
  ((passed > 0)) || exit $skipped_status
}
