#!/usr/bin/env bash
# The Debian package, unpacked rather than installed. bare.sh installs it.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

unpack() {
  hash dpkg-shlibdeps 2>/dev/null || skip "it needs dpkg-dev"
  make_package
  dpkg-deb --extract "$package" root
  libdir=$(dirname "$(find "$PWD/root" -name libbelay.so)")
}

packages_in() { dpkg-deb --field "$package" "$1" | tr , '\n' | awk '{print $1}'; }

# expect_libraries_covered 'FIELD...' FILE...: the package of each library that they link is in one of the fields.
expect_libraries_covered() {
  local field library provided
  provided=$(for field in $1; do packages_in "$field"; done | xargs dpkg-query --listfiles)
  for library in $(needed_by "${@:2}"); do
    [[ $library == libbelay.* ]] || grep -q "/$library$" <<<"$provided" || fail "no package in $1 has $library"
  done
}

test_only_what_the_library_and_the_command_link_is_compulsory() {
  unpack
  expect_libraries_covered Depends "$libdir/libbelay.so" root/usr/bin/belay
  if packages_in Depends | grep -E "$rdma_libraries"; then fail "it depends on an RDMA library"; fi
  if ((${#built_modules[@]})); then expect_libraries_covered 'Depends Recommends' "$libdir"/belay/*.so; fi
}

test_its_files_build_a_program() {
  unpack
  copy_consumer
  build_consumer -DCMAKE_PREFIX_PATH="$PWD/root/usr"
  expect_working_consumer "$libdir"
}

run_cases
