// Belay: asynchronous RDMA in which anything can be cancelled at any moment. Start at worker.hpp.
//
// A comment says what a call does and who has the memory, then what cancelling it leaves, then its errors. A
// call that returns an Operation fails through it; any other throws Exception. A handle is cheap to move, and
// is empty when it is default-constructed or moved from. Giving work to an empty one is `invalid_argument`.
#pragma once

#include <belay/access.hpp>
#include <belay/buffer.hpp>
#include <belay/connection.hpp>
#include <belay/connection_set.hpp>
#include <belay/duration.hpp>
#include <belay/error.hpp>
#include <belay/first_of.hpp>
#include <belay/foreign.hpp>
#include <belay/lease.hpp>
#include <belay/listener.hpp>
#include <belay/log.hpp>
#include <belay/message.hpp>
#include <belay/operation.hpp>
#include <belay/options.hpp>
#include <belay/promise.hpp>
#include <belay/result.hpp>
#include <belay/stats.hpp>
#include <belay/task.hpp>
#include <belay/task_group.hpp>
#include <belay/version.hpp>
#include <belay/when_all.hpp>
#include <belay/worker.hpp>
#include <belay/worker_ref.hpp>
