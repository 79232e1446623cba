#!/usr/bin/env bash
# Belay as a part of another project, fetched from a git repository.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

make_repository() {
  copy_sources repository
  export GIT_CONFIG_GLOBAL=/dev/null
  git -C repository init --quiet --initial-branch=main
  git -C repository add .
  git -C repository -c user.name=test -c user.email=test@localhost commit --quiet --message Belay
}

fetch_and_build() {
  build_consumer --fresh -DREPOSITORY="file://$PWD/repository" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
}

expect_nothing_imposed() {
  expect_setting() { grep -qx "$1" out/CMakeCache.txt || fail "the project's cache lacks $1"; }
  expect_setting BUILD_TESTING:BOOL=ON
  expect_setting CMAKE_BUILD_TYPE:STRING=
  expect_setting CMAKE_CXX_FLAGS:STRING=

  local flags
  flags=$(jq --raw-output '.[].command | select(contains("hand_back")) | [scan(" (-[^ ]+)")[]] | join(" ")' \
    out/compile_commands.json)
  [[ $flags =~ ^-I[^\ ]*/belay-src/include\ -std=(gnu|c)\+\+20\ -o\ -c$ ]] || fail "the program's flags are: $flags"

  if grep -E 'belay-build/(tests|examples|bench|tools)' out/CMakeFiles/TargetDirectories.txt; then
    fail "there are targets besides the library and its modules"
  fi
  step install "$cmake" --install out --prefix "$PWD/prefix"
  [[ ! -e prefix ]] || fail "installing the project installs Belay"
}

hide_rdma_libraries() {
  mkdir pkgconfig
  cp "$("${PKG_CONFIG:-pkg-config}" --variable=pcfiledir libsodium)/libsodium.pc" pkgconfig
  export PKG_CONFIG_LIBDIR=$PWD/pkgconfig PKG_CONFIG_PATH=
}

# One case, so that the library is compiled once.
test_builds_with_the_rdma_libraries_and_without() {
  unset CXXFLAGS CMAKE_BUILD_TYPE
  make_repository
  copy_consumer
  local libdir=$PWD/out/_deps/belay-build/lib

  fetch_and_build
  expect_nothing_imposed
  expect_working_consumer "$libdir"

  hide_rdma_libraries
  rm -r "$libdir"
  fetch_and_build
  expect_output configure 'Skipping the verbs transport' 'Skipping the ucx transport' 'Skipping the ofi transport'
  expect_exchange out/hand_back shm tcp
  expect_no_modules out/load_modules 'this installation of Belay has no MODULE module'
}

run_cases
