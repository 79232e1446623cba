#!/usr/bin/env bash
# `pip install` from a git URL, outside the checkout. $PYTHON has the build's tools and pytest.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

# Sets $url, and makes ./venv.
prepare() {
  copy_sources repository
  git -C repository init --quiet
  git -C repository add --all
  git -C repository -c user.name=test -c user.email=test@localhost commit --quiet --message sources
  url=git+file://$PWD/repository
  step venv "$PYTHON" -m venv --system-site-packages --without-pip venv
  # An environment that is itself a venv does not count as the system's.
  "$PYTHON" -c 'import site; print(*site.getsitepackages())' >"$(echo venv/lib/*/site-packages)/tools.pth"
}

# The optimiser would take most of this test's time.
pip_install() {
  start pip venv/bin/python -m pip install --no-index --no-build-isolation --no-cache-dir \
    "--config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=${BELAY_TEST_WHEEL_FLAGS:--DNDEBUG}" "$@" "$url"
}

test_missing_libraries_are_all_named() {
  prepare
  mkdir empty
  PKG_CONFIG_LIBDIR=$PWD/empty pip_install --config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_fmt=ON
  expect_exit pip 1 'apt install libfmt-dev libsodium-dev libxxhash-dev'
}

test_package_needs_nothing_else_and_passes_its_tests() {
  [[ -n ${BELAY_TEST_WHEEL-} ]] || skip "it takes minutes, and so is left to ./dev test-wheel"
  prepare
  pip_install
  expect_exit pip 0
  rm -rf repository
  local installed file
  installed=$(realpath venv/lib/*/site-packages/belay)
  [[ -e $installed/py.typed && -e $installed/_native.pyi ]] || fail "the package is not typed"
  for file in "$installed"/{_native.*.so,bin/belay}; do
    ldd "$file" | grep -v "=> $installed/" >"$logs/outside.out"
    expect_output outside 'libc\.so'
    if grep -vE 'linux-vdso|ld-linux|lib(c|m|gcc_s|stdc\+\+)\.so' "$logs/outside.out"; then fail "$file needs those"; fi
  done

  BELAY_LOG=debug step info venv/bin/belay info
  local module
  for module in verbs ucx ofi; do
    [[ " ${built_modules[*]} " != *" $module "* ]] || grep -q "loaded the $module module from $installed" "$logs/info.err" ||
      fail "the $module module did not load"
  done
  BELAY_TEST_BUILD=$build BELAY_TEST_SCALE=0.1 BELAY_TEST_LOOPS=asyncio \
    step pytest venv/bin/python -m pytest --quiet "$checkout/tests/python"
  "$checkout/scripts/rdma-vm" --timeout 900 "$checkout/tests/python/on-soft-roce" "$PWD/venv/bin/python" "$build"
}

run_cases
