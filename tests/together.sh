# shellcheck shell=bash

# together COMMAND COMMAND: one for each of the VM's processors. Neither may cut a link.
together() {
  local log status=0
  log=$(mktemp)
  eval "$2" >"$log" 2>&1 &
  eval "$1" || status=$?
  wait $! || status=$?
  cat "$log"
  return $status
}
