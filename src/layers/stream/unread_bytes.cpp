#include "layers/stream/unread_bytes.hpp"

#include <algorithm>

namespace belay::detail {

void UnreadBytes::append(Message message) {
    constexpr std::size_t longest_copied = kibibyte, longest_tail = 16 * kibibyte;
    const std::size_t size = message.size();
    if (!chunks_.empty() && size <= longest_copied && chunks_.back().tail.size() + size <= longest_tail) {
        const ConstBytes bytes = message.bytes();
        chunks_.back().tail.insert(chunks_.back().tail.end(), bytes.begin(), bytes.end());
    } else {
        chunks_.push_back({std::move(message), {}});
    }
    size_ += size;
}

void UnreadBytes::peek(Bytes into) noexcept {
    std::size_t to_skip = dropped_;
    for (auto chunk = chunks_.begin(); !into.empty(); ++chunk) {
        for (const ConstBytes bytes : {chunk->message.bytes(), ConstBytes(chunk->tail)}) {
            const std::size_t skipped = std::min(to_skip, bytes.size());
            const std::size_t copied = std::min(into.size(), bytes.size() - skipped);
            copy_into(into.data(), bytes.subspan(skipped, copied));
            to_skip -= skipped;
            into = into.subspan(copied);
        }
    }
}

void UnreadBytes::drop(std::size_t count) noexcept {
    size_ -= count;
    dropped_ += count;
    for (; !chunks_.empty() && dropped_ >= chunks_.front().size(); chunks_.pop_front())
        dropped_ -= chunks_.front().size();
}

}  // namespace belay::detail
