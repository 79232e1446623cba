#!/usr/bin/env bash
# `cmake --install`, to a prefix that is then moved, and each way of using what it gives.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

# install_and_move NAME
install_and_move() {
  step install "$cmake" --install "$build" --prefix "$PWD/first"
  mv first "$1"
  prefix=$PWD/$1
  libdir=$(dirname "$(find "$prefix" -name libbelay.so)")
}

test_find_package_builds_a_program() {
  install_and_move 'moved here'
  copy_consumer
  build_consumer -DCMAKE_PREFIX_PATH="$prefix" -DWANTED_VERSION="${version%.*}"
  expect_working_consumer "$libdir"
}

test_find_package_accepts_a_later_release_but_no_earlier_one() {
  install_and_move moved
  copy_consumer
  step older "$cmake" -S consumer -B out -DCMAKE_PREFIX_PATH="$prefix" -DWANTED_VERSION=0.0.1
  start newer "$cmake" out -DWANTED_VERSION="$version.1"
  expect_exit newer 1 "version: $version$"
}

test_pkg_config_builds_a_program() {
  install_and_move moved
  copy_consumer
  mkdir out
  local flags program
  flags=$(PKG_CONFIG_PATH=$libdir/pkgconfig "${PKG_CONFIG:-pkg-config}" --cflags --libs "belay = $version")
  for program in hand_back load_modules; do
    # shellcheck disable=SC2086 # these are lists of flags
    step compile "${CXX:-c++}" -std=c++20 ${CXXFLAGS-} consumer/$program.cpp $flags -Wl,-rpath,"$libdir" -o out/$program
  done
  expect_working_consumer "$libdir"
}

test_command_runs_from_the_prefix() {
  [[ -e $belay ]] || skip "the build has no command"
  install_and_move moved
  step perf "$prefix/bin/belay" perf -t "$transport" -o send -s 8 -d 1ms
  step ldd ldd "$prefix/bin/belay"
  expect_output ldd "libbelay\.so\.[0-9.]+ => $prefix/"
}

run_cases
