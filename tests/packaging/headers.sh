#!/usr/bin/env bash
# The public headers as they are installed. scripts/check-includes keeps third parties' headers out of them.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

# Sets $compile to a command that checks a file against them.
install_headers() {
  step install "$cmake" --install "$build" --prefix "$PWD/prefix"
  compile=("${CXX:-c++}" -fsyntax-only -Wall -Wextra -Wpedantic -Werror -I prefix/include)
}

test_each_compiles_alone() {
  install_headers
  local header
  mkdir alone
  for header in $(cd "$checkout/include" && find belay -name '*.hpp'); do
    # Twice, for its include guard.
    printf '#include <%s>\n' "$header" "$header" >"alone/${header//\//_}.cpp"
  done
  printf '%s\n' alone/*.cpp | xargs -n 1 -P "$(nproc)" "${compile[@]}" -std=c++20
}

test_all_compile_together_as_cxx23() {
  install_headers
  (cd prefix/include && printf '#include <%s>\n' belay/*.hpp) >together.cpp
  "${compile[@]}" -std=c++2b together.cpp
}

run_cases
