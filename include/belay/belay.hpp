// Belay: asynchronous RDMA in which anything can be cancelled at any moment. Start at worker.hpp.
#pragma once

#include <belay/buffer.hpp>
#include <belay/connection.hpp>
#include <belay/duration.hpp>
#include <belay/error.hpp>
#include <belay/first_of.hpp>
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
#include <belay/worker.hpp>
#include <belay/worker_ref.hpp>
