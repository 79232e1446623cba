#!/usr/bin/env bash
# That scripts/check-includes finds each kind of fault. `./dev lint` runs it on the real tree.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

# Found once, as python3 may be a slow wrapper.
python=$(python3 -c 'import sys; print(sys.executable)')

# check FILE INCLUDE: on a small tree, in which FILE has that one line.
check() {
  rm -rf tree
  local file
  for file in src/{base/log,connection/session,transport/tcp/reader,drivers/verbs/device}.hpp \
    include/belay/{worker,detail/ref}.hpp tests/support/fixture.hpp "$1"; do
    install -D --mode=644 /dev/null "tree/$file"
  done
  echo "#include $2" >"tree/$1"
  mkdir tree/docs
  sed "${manual_edit-}" "$checkout/docs/architecture.md" >tree/docs/architecture.md
  start check "$python" "$checkout/scripts/check-includes" tree
}

expect_allowed() {
  check "$1" "$2"
  expect_exit check 0
}

expect_fault() {
  check "$1" "$2"
  expect_exit check 1 "^$1:(1: .*)? $3"
}

test_includes_run_downwards() {
  expect_allowed src/connection/work.cpp '"base/log.hpp"'
  expect_allowed src/connection/work.cpp '"connection/session.hpp"'
  expect_fault src/memory/pool.cpp '"connection/session.hpp"' 'is in connection, which is not below memory'
  expect_fault src/memory/pool.cpp '"../connection/session.hpp"' 'is in connection'
  expect_fault src/memory/pool.cpp '<connection/session.hpp>' 'is in connection'
  expect_fault src/base/error.cpp '"support/fixture.hpp"' 'is not part of the library'
}

test_transports_know_nothing_of_each_other() {
  expect_allowed src/transport/registry.cpp '"transport/tcp/reader.hpp"'
  expect_fault src/transport/shm/ring.hpp '"transport/tcp/reader.hpp"' 'is in transport/tcp'
  expect_fault src/transport/link.hpp '"transport/tcp/reader.hpp"' 'is in transport/tcp'
}

test_public_headers_have_layers_too() {
  expect_allowed include/belay/stream.hpp '<belay/worker.hpp>'
  expect_fault include/belay/buffer.hpp '<belay/worker.hpp>' 'is in worker, which is not below memory'
  expect_fault src/runtime/loop.cpp '<belay/worker.hpp>' 'is in worker'
  expect_fault include/belay/stream.hpp '"base/log.hpp"' 'is not installed'
}

test_public_headers_include_no_third_party() {
  expect_allowed include/belay/buffer.hpp '<vector>'
  expect_allowed include/belay/detail/asio_flavour.hpp '<asio/post.hpp>'
  expect_fault include/belay/buffer.hpp '<asio/post.hpp>' "is a third party's"
  expect_fault include/belay/buffer.hpp '<sodium.h>' "is a third party's"
}

test_rdma_libraries_stay_in_modules() {
  expect_allowed src/interop/verbs/engine/entry.cpp '<infiniband/verbs.h>'
  expect_fault src/interop/verbs/connect.cpp '<infiniband/verbs.h>' 'is for modules only'
  expect_fault src/interop/verbs/connect.cpp '"drivers/verbs/device.hpp"' 'is for modules only'
}

test_programs_use_only_public_headers() {
  local file
  for file in {tools/belay,examples,bench,tests/conformance}/main.cpp; do
    expect_allowed "$file" '<belay/worker.hpp>'
    expect_fault "$file" '"base/log.hpp"' 'is not a public header'
    expect_fault "$file" '<belay/detail/ref.hpp>' 'is not a public header'
  done
  expect_allowed tests/unit/log_test.cpp '"base/log.hpp"'
}

test_new_folder_needs_a_layer() {
  expect_fault src/tape/memory.cpp '<vector>' 'is in no layer'
  expect_fault include/belay/tape.hpp '<vector>' 'is in no layer'
}

test_manual_must_have_the_same_layers() {
  manual_edit='/^| .memory. |/d' check src/base/error.cpp '<vector>'
  expect_exit check 1 '^docs/architecture.md: its table of folders differs'
}

run_cases
