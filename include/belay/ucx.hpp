// Endpoints to peers that speak plain UCP and know nothing of Belay. See docs/ucx.md.
#pragma once

#include <belay/ucx/active_message.hpp>
#include <belay/ucx/context.hpp>
#include <belay/ucx/endpoint.hpp>
#include <belay/ucx/listener.hpp>
#include <belay/ucx/memory.hpp>
#include <belay/worker.hpp>
