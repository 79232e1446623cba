#!/usr/bin/env bash
# Runs the conformance suite on a device of libfabric's. A child cannot use one that its parent has opened, so each
# test that forks is put off, and then run in a process of its own.
#
#   conformance.sh BELAY_CONFORMANCE
set -euo pipefail

suite=${1:?usage: conformance.sh BELAY_CONFORMANCE}
put_off=$(mktemp)
trap 'rm -f "$put_off"' EXIT

status=0
BELAY_TEST_PUT_OFF_FORKS=$put_off "$suite" --gtest_brief=1 '--gtest_filter=*/*' || status=1
mapfile -t tests <"$put_off"
for test in "${tests[@]}"; do
  "$suite" --gtest_brief=1 "--gtest_filter=$test" || status=1
done
exit "$status"
