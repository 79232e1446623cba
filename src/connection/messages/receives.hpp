// The receives that do more than hand over one message. Like the plain one, they lose nothing to a cancel.
#pragma once

#include <belay/message.hpp>
#include <belay/operation.hpp>

#include <optional>
#include <vector>

namespace belay::detail {

class Session;

/// These throw if an argument is wrong.
Operation<Message> receive_into(Session& session, Buffer destination, std::optional<TagFilter> filter);
Operation<std::vector<Message>> receive_batch(Session& session, std::size_t most,
                                              std::optional<TagFilter> filter);

}  // namespace belay::detail
