#!/usr/bin/env bash
# `belay info`, on this machine and with parts of the installation taken away; and BELAY_LOG.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/harness.sh"

# report [VARIABLE=VALUE...]: as the processes text and json.
report() {
  start text "$@" "$belay" info
  start json "$@" "$belay" info --json
  expect_exit text 0
  expect_exit json 0
  [[ ! -s $logs/text.err && ! -s $logs/json.err ]] || fail "it wrote to standard error"
}

expect_report() { expect_json "$logs/json.out" "def transport(\$name): .transports[] | select(.name == \$name); $1"; }

has_module() { [[ -e $build/lib/belay/libbelay_$1.so ]]; }

test_every_transport_is_usable_or_says_why_not() {
  report
  expect_output text "^belay ${BELAY_VERSION-[0-9.]+}$" '^  shm +usable$' '^  tcp +usable$' "^  $transport +usable"
  expect_report '[.transports[].name] == ["shm", "tcp", "verbs", "ucx", "ofi"]'
  expect_report 'all(.transports[]; .usable != ((.problem.cause | length) > 0 and (.problem.remedy | length) > 0))'
  expect_report 'transport("verbs").usable == any(.devices[]; .usable)'
}

test_libraries_have_their_versions() {
  report
  local pair module library
  for pair in verbs:libibverbs ucx:UCX ofi:libfabric; do
    module=${pair%:*} library=${pair#*:}
    has_module "$module" || continue
    expect_output text "^  $module +(un)?usable +$library [0-9]+\.[0-9]+"
    expect_report "transport(\"$module\") | .library == \"$library\" and (.library_version | test(\"^[0-9]+[.][0-9]\"))"
  done
}

test_locked_memory_limit_is_that_of_the_process() {
  ulimit -S -l 48
  report
  expect_output text '^Locked-memory limit: 48 KiB$'
  expect_report '.locked_memory_limit == 49152'
  expect_report 'any(.warnings[]; .remedy | contains("ulimit -l")) == (.devices != [])'
}

test_memory_limit_and_huge_pages_are_those_of_the_kernel() {
  local pages=root/sys/kernel/mm/hugepages/hugepages-2048kB policies=root/sys/kernel/mm/transparent_hugepage
  mkdir -p root/proc/self groups/pod/box $pages $policies
  echo 0::/pod/box >root/proc/self/cgroup
  echo "30 1 0:2 / $PWD/groups rw - cgroup2 none rw" >root/proc/self/mountinfo
  echo $((512 << 20)) >groups/pod/memory.max
  echo 'always within_size [advise] never deny force' >$policies/shmem_enabled
  echo 8 >$pages/nr_hugepages
  echo 5 >$pages/free_hugepages
  echo 2 >$pages/resv_hugepages
  local made_up=("LD_PRELOAD=$build/tests/sites/libbelay_stand_ins.so" "BELAY_TEST_ROOT=$PWD/root")
  report "${made_up[@]}"
  expect_output text '^Memory limit of the cgroup: 512 MiB$' 'fix: .*total_peer_memory_limit' \
    '^Transparent huge pages for shared memory: advise$' '^Reserved huge pages: 16 MiB, of which 6 MiB free$'
  expect_report '.memory_limit == 536870912 and .huge_pages == {transparent: "advise", reserved: 16777216, free: 6291456}'

  echo max >groups/pod/memory.max
  report "${made_up[@]}"
  expect_output text '^Memory limit of the cgroup: unlimited$'
  expect_report '.memory_limit == null and all(.warnings[]; .cause | contains("cgroup") | not)'
}

test_verbs_flag_overrules_the_environment() {
  start text BELAY_VERBS_RETRY_COUNT=3 BELAY_VERBS_MTU=junk BELAY_VERBS_PORT=2 \
    "$belay" info --verbs retry_count=7 --verbs mtu=1k --verbs traffic-class=0x6a
  expect_exit text 0
  expect_output text '^Verbs options: port=2 mtu=1024 traffic_class=106$'
}

test_every_verbs_option_has_a_variable() {
  report
  local fields
  fields=$(sed -nE '/^struct VerbsOptions/,$ s/^    [a-zA-Z][^/=]* ([a-z_]+)( = [^;]*|\{\});.*/\1/p' \
    "$here/../../include/belay/verbs/options.hpp" | grep -vx on_event | xargs)
  expect_report "[.verbs_options[].name] | join(\" \") == \"$fields\""
  expect_report 'all(.verbs_options[]; .variable == "BELAY_VERBS_" + (.name | ascii_upcase) and .is_default and .takes != "")'
}

test_device_has_its_gid_and_warns_of_the_limit() {
  [[ $transport == verbs ]] || skip "it needs an RDMA device"
  keep_only_module verbs
  ulimit -S -l 48
  report "$preload"
  expect_output text 'fix: .*ulimit -l'
  expect_output text 'port 1: active' "GID [0-9]+: ::ffff:$host "
  expect_report "any(.devices[] | select(.usable).ports[].gids[]; .address == \"::ffff:$host\")"
  expect_report 'all(.devices[]; .fence == "window")'
  BELAY_VERBS_MEMORY_WINDOWS=no BELAY_VERBS_SHARED_KEYS=yes report "$preload"
  expect_output text 'fence: shared key'
}

test_missing_modules_are_named_with_what_to_install() {
  keep_only_module none
  report "$preload"
  expect_output text '^  tcp +usable$' '^  ucx +unusable$' 'why: this installation of Belay has no ucx module' 'fix: install'
  local module
  for module in verbs ucx ofi; do
    expect_report "transport(\"$module\") | .usable == false and .library_version == null and
      (.problem.cause | contains(\"libbelay_$module.so is missing\")) and (.problem.remedy | contains(\"-dev\"))"
  done
}

test_module_that_cannot_be_loaded_has_the_reason() {
  keep_only_module none
  echo 'not a library' >lib/belay/libbelay_ofi.so
  report "$preload"
  expect_report 'transport("ofi").problem.cause | test("cannot load the ofi module: .*too short")'
}

test_library_that_cannot_start_points_to_its_settings() {
  has_module ofi || skip "the build has no ofi module"
  report FI_PROVIDER=pigeon
  expect_report 'transport("ofi") | .library_version != null and
    (.problem.cause | contains("no provider")) and (.problem.remedy | contains("fi_info"))'
}

test_log_goes_to_standard_error() {
  start perf BELAY_LOG=info "$belay" perf -t "$transport" --host "$host" -o send -s 8 -d 1ms --json
  expect_exit perf 0 "belay\[[0-9]+\] info: connected to peer $host:[0-9]+ over $transport: "
  expect_json "$logs/perf.out" '.results | length == 1'
}

run_cases
