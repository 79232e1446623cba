// Calls to named methods, with bytes in and bytes out. See docs/rpc.md.
#pragma once

#include <belay/belay.hpp>
#include <belay/rpc/channel.hpp>
#include <belay/rpc/client.hpp>
#include <belay/rpc/handler.hpp>
#include <belay/rpc/server.hpp>
#include <belay/rpc/server_group.hpp>
