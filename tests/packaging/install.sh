#!/usr/bin/env bash
# `cmake --install`, to a prefix that is then moved, and each way of using what it gives.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/harness.sh"

cmake=${CMAKE:-cmake}
example=$here/../../examples/hand_back.cpp

install_and_move() {
  "$cmake" --install "$build" --prefix "$PWD/first" >"$logs/install.out"
  mv first moved
  prefix=$PWD/moved
  libdir=$(dirname "$(find "$prefix" -name libbelay.so)")
}

expect_installed_library() {
  ldd "$1" >"$logs/ldd.out"
  expect_output ldd "libbelay\.so\.[0-9.]+ => $prefix/"
}

expect_working_consumer() {
  expect_installed_library "$1"
  run_example "$1"
  expect_output server '^the client wrote 42$'
}

test_find_package_builds_a_program() {
  install_and_move
  "$cmake" -S "$here/consumer" -B consumer -DCMAKE_PREFIX_PATH="$prefix" -DEXAMPLE="$example"
  "$cmake" --build consumer
  expect_working_consumer consumer/consumer
}

test_pkg_config_builds_a_program() {
  install_and_move
  local flags
  flags=$(PKG_CONFIG_PATH=$libdir/pkgconfig "${PKG_CONFIG:-pkg-config}" --cflags --libs belay)
  # shellcheck disable=SC2086 # these are lists of flags
  "${CXX:-c++}" -std=c++20 ${CXXFLAGS-} "$example" $flags -Wl,-rpath,"$libdir" -o consumer
  expect_working_consumer ./consumer
}

test_command_runs_from_the_prefix() {
  install_and_move
  expect_installed_library "$prefix/bin/belay"
  start perf "$prefix/bin/belay" perf -t "$transport" -o send -s 8 -d 1ms
  expect_exit perf 0
}

test_verbs_module_is_loaded_from_the_prefix() {
  compgen -G "$build/lib/belay/*verbs*" >/dev/null || skip "the build has no verbs module"
  install_and_move
  expect_installed_library "$libdir"/belay/*verbs*
  # It fails for want of a device on loopback, which takes the module to find out.
  LD_DEBUG=files "$prefix/bin/belay" perf -t verbs -o send -s 8 -d 1ms >"$logs/loader.out" 2>&1 || true
  expect_output loader "calling init: $prefix/.*belay/.*verbs"
}

run_cases
