# shellcheck shell=bash
# What the packaging suites share, on top of the command's harness.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/../command/harness.sh"

checkout=$(realpath "$here/../..")
cmake=${CMAKE:-cmake}
version=$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/CMakeCache.txt")
all_modules=(verbs rdmacm ucx ofi fabric)
built_modules=()
for module in "${all_modules[@]}"; do
  [[ ! -e $build/lib/belay/libbelay_$module.so ]] || built_modules+=("$module")
done
export rdma_libraries='ibverbs|rdmacm|libuc[mpstx]|libfabric|isal'

# step NAME COMMAND...: its output is shown only if the case fails.
step() {
  start "$@"
  expect_exit "$1" 0
}

needed_by() { readelf --dynamic "$@" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | sort -u; }

# A user's project, in ./consumer.
copy_consumer() {
  cp -r "$checkout/tests/packaging/consumer" .
  cp "$checkout"/examples/{hand_back.cpp,roles.hpp} consumer
}

# copy_sources DIRECTORY: as they are now, committed or not.
copy_sources() {
  mkdir -p "$1"
  cp -r "$checkout"/{CMakeLists.txt,LICENSE,README.md,pyproject.toml} "$1"
  cp -r "$checkout"/{bench,cmake,docs,examples,include,python,src,tests,tools} "$1"
}

# build_consumer CMAKE_OPTION...: into ./out.
build_consumer() {
  step configure "$cmake" -S consumer -B out "$@"
  step compile "$cmake" --build out --parallel "$(nproc)" --target hand_back load_modules
}

# expect_exchange PROGRAM TRANSPORT...: between two processes.
expect_exchange() {
  local transport endpoint
  for transport in "${@:2}"; do
    endpoint=$transport://$host
    run_example "$1"
    expect_output server '^the client wrote 42$'
  done
}

# expect_modules PROGRAM DIRECTORY_PATTERN
expect_modules() {
  step modules "$1"
  expect_output modules "^version $version$"
  local module
  for module in "${built_modules[@]}"; do
    expect_output modules "^loaded the $module module from $2/belay/libbelay_$module\.so$"
    if [[ $module == ucx || $module == ofi ]]; then expect_exchange "${1%/*}/hand_back" "$module"; fi
  done
}

# expect_no_modules PROGRAM CAUSE: in which MODULE stands for the name of each.
expect_no_modules() {
  step modules "$1"
  local module
  for module in "${all_modules[@]}"; do expect_output modules "${2//MODULE/$module}"; done
}

# expect_working_consumer DIRECTORY_PATTERN: that of the library which the programs in ./out must use.
expect_working_consumer() {
  expect_exchange out/hand_back shm tcp
  expect_modules out/load_modules "$1"
}

# Sets $package.
make_package() {
  step cpack "${CPACK:-cpack}" --config "$build/CPackConfig.cmake" -B "$PWD/package"
  package=$(realpath package/belay_"$version"_*.deb)
}

export cmake package
