#!/usr/bin/env bash
# The package and the sources on a minimal Debian 12, which has no RDMA library. It needs root and a mirror.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

inside() { step inside "$checkout/scripts/bare-debian" root "$@"; }
install() { inside env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"; }

# build_inside DIRECTORY CMAKE_OPTION...: DIRECTORY out here gets scripts that run the programs in there.
build_inside() {
  inside cmake -S /consumer -B "/$1" -G Ninja "${@:2}"
  inside cmake --build "/$1"
  mkdir "$1"
  local program
  for program in hand_back load_modules; do
    printf '#!/usr/bin/env bash\nexec %q %q %q "$@"\n' "$checkout/scripts/bare-debian" "$PWD/root" "/$1/$program" >"$1/$program"
    chmod +x "$1/$program"
  done
}

# One case, so that the system is made once.
test_works_without_rdma_libraries_and_finds_them_later() {
  ((${#built_modules[@]} == ${#all_modules[@]})) || fail "the build lacks some modules"
  make_package
  inside apt-get update
  cp "$package" root/belay.deb
  (cd root && copy_consumer && copy_sources sources)

  install /belay.deb
  inside belay perf -t shm -o write -s 4k -d 1ms
  install g++ cmake ninja-build pkg-config libfmt-dev libsodium-dev
  inside dpkg-query --show
  if grep -E "$rdma_libraries" "$logs/inside.out"; then fail "an RDMA library is installed"; fi

  build_inside packaged
  expect_exchange packaged/hand_back shm tcp
  expect_no_modules packaged/load_modules 'cannot load the MODULE module: lib.*: cannot open shared object file'

  build_inside compiled -DREPOSITORY=unused -DFETCHCONTENT_SOURCE_DIR_BELAY=/sources
  expect_exchange compiled/hand_back shm tcp
  expect_no_modules compiled/load_modules 'this installation of Belay has no MODULE module'

  inside apt-get satisfy --yes "$(dpkg-deb --field "$package" Recommends)"
  expect_modules packaged/load_modules '(/usr)?/lib[^ ]*'

  inside apt-get purge --yes belay
  [[ -z $(find root/usr -name '*belay*') ]] || fail "removing the package leaves files behind"
}

run_cases
