#!/usr/bin/env bash
# What the library and its modules show to the dynamic linker.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

library=$build/lib/libbelay.so
map=$build/src/libbelay.map
public=BELAY_${version%.*}
private=BELAY_PRIVATE_$version

# symbols NM_OPTION... FILE...: a line for each, as NAME@VERSION. Those of type A are the versions themselves.
symbols() { nm --dynamic --demangle "$@" | sed -nE 's/^[0-9a-f ]+ [^A ] //; T; s/@@/@/; p'; }

patterns_in() { sed -n "/^$1 {/,/^};/ s/^ *\([^ ]*belay::[^ ]*\);$/\1/p" "$map"; }

# expect_match PATTERN FILE COMPLAINT
expect_match() {
  local symbol
  while read -r symbol; do
    # shellcheck disable=SC2053 # it is a pattern
    [[ ${symbol%@*} != $1 ]] || return 0
  done <"$2"
  fail "$1 in src/libbelay.map.in $3"
}

test_soname_has_the_minor_version() {
  step readelf readelf --dynamic "$library.$version"
  expect_output readelf "soname: \[libbelay\.so\.${version%.*}\]"
}

# Otherwise dlopen fails in a program whose other libraries have used up the static TLS, as Python's can.
test_nothing_needs_static_tls() {
  local files
  mapfile -t files < <(find "$build/lib" -type f -name 'libbelay*.so*')
  step readelf readelf --dynamic "${files[@]}"
  expect_output readelf 'NEEDED'
  if grep STATIC_TLS "$logs/readelf.out"; then fail "a thread_local uses the initial-exec model"; fi
}

test_library_links_no_rdma_library() {
  needed_by "$library" >"$logs/needed.out"
  expect_output needed '^libc\.so'
  if grep -E "$rdma_libraries" "$logs/needed.out"; then fail "only modules may link that"; fi
}

test_library_exports_only_its_own_names() {
  symbols --defined-only "$library" >"$logs/exported.out"
  expect_output exported "^belay::version\(\)@$public$"
  if grep -vE "^([a-z ]+ for )?belay::.*@($public|$private)$" "$logs/exported.out"; then fail "those are exported"; fi
}

test_programs_are_offered_only_what_the_public_headers_name() {
  symbols --defined-only "$library" | grep "@$public$" >exported
  grep -rhoE '\w+' "$checkout/include" | sort -u >declared
  sed -E 's/[[(@].*//' exported | grep -oE '\w+' | grep -vxE 'vtable|typeinfo' | sort -u >names
  [[ -z $(comm -23 names declared) ]] || fail "no public header has: $(comm -23 names declared)"

  local pattern
  patterns_in "$public" >patterns
  [[ -s patterns ]] || fail "$map has no patterns for $public"
  while read -r pattern; do expect_match "$pattern" exported "matches nothing"; done <patterns
}

test_modules_are_offered_only_what_they_use() {
  ((${#built_modules[@]} == ${#all_modules[@]})) || skip "the build lacks some modules"
  symbols --undefined-only "$build"/lib/belay/*.so | grep "@$private$" >imported
  local pattern
  # Type information is for UBSan, which this build may not have.
  patterns_in "$private" | grep -vF '?for?' >patterns
  while read -r pattern; do expect_match "$pattern" imported "is used by no module"; done <patterns
}

test_no_program_needs_what_is_for_modules() {
  symbols --undefined-only "$build"/bin/* >imported
  grep -q "@$public$" imported || fail "no program uses the library"
  if grep "@$private$" imported; then fail "inline code needs those, so they belong in $public"; fi
}

test_modules_export_only_their_entry_points() {
  ((${#built_modules[@]})) || skip "the build has no modules"
  symbols --defined-only "$build"/lib/belay/*.so >"$logs/exported.out"
  expect_output exported "^belay_module_${version//./_}$"
  local module allowed
  for module in "$build"/lib/belay/*.so; do
    allowed='^belay_module_'
    # This module also stands in for a function of UCX, as src/drivers/ucx/preferred_address.hpp explains.
    [[ $module != */libbelay_ucx.so ]] || allowed+='|^ucs_netif_get_addr$|^ucs_close_fd$'
    if symbols --defined-only "$module" | grep -vE "$allowed"; then fail "$module exports those"; fi
  done
}

test_modules_need_only_what_the_library_exports() {
  ((${#built_modules[@]})) || skip "the build has no modules"
  ldd -r "$build"/lib/belay/*.so >"$logs/resolved.out" 2>&1
  expect_output resolved 'libbelay\.so'
  if grep 'undefined symbol: [^[:space:]]*belay' "$logs/resolved.out"; then fail "those cannot be loaded"; fi
}

run_cases
