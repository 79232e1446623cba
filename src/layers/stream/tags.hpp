// A stream is a run of messages with the data tag, then an empty one with the end tag.
#pragma once

#include <belay/message.hpp>

namespace belay::detail {

constexpr Tag stream_data_tag{0x5354'5245'414d'0001};  // The first six bytes spell "STREAM".
constexpr Tag stream_end_tag{0x5354'5245'414d'0002};

}  // namespace belay::detail
