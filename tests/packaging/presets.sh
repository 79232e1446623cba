#!/usr/bin/env bash
# CMakePresets.json. `./dev sanitize` and `./dev lint` use the presets that need Clang.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

# expect_preset NAME SETTING...
expect_preset() {
  step "$1" "$cmake" -S "$checkout" -B "$PWD/$1" --preset "$1"
  local setting
  for setting in "${@:2}"; do
    grep -qx "${setting/=/:[A-Z]*=}" "$1/CMakeCache.txt" || fail "the preset $1 does not give $setting"
  done
}

test_each_configures() {
  expect_preset default CMAKE_BUILD_TYPE=RelWithDebInfo BUILD_TESTING=ON
  expect_preset debug CMAKE_BUILD_TYPE=Debug BUILD_TESTING=ON
  expect_preset release CMAKE_BUILD_TYPE=RelWithDebInfo BUILD_TESTING=OFF BELAY_BUILD_EXAMPLES=OFF
  expect_preset demo BELAY_BUILD_MODULES=OFF BUILD_TESTING=OFF
  expect_preset deb CMAKE_INSTALL_PREFIX=/usr BUILD_TESTING=OFF
}

run_cases
