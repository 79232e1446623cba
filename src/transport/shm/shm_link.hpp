#pragma once

#include "runtime/loop.hpp"
#include "transport/link.hpp"
#include "transport/shm/channel.hpp"

namespace belay::detail::shm {

std::unique_ptr<Link> make_link(Loop& loop, std::shared_ptr<Channel> channel, Descriptor socket);

}  // namespace belay::detail::shm
