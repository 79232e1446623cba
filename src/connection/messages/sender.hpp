#pragma once

#include <belay/message.hpp>

#include "connection/credit.hpp"
#include "connection/work.hpp"

namespace belay::detail {

/// Sends messages in order, each in as many frames as it takes.
class MessageSender : Immovable {
public:
    MessageSender(Context& context, std::size_t credit, std::size_t max_size) noexcept;

    /// Copies `contents`.
    Operation<void> send(ConstBytes contents, Tag tag);
    /// These two move from the buffers that they have to keep.
    Operation<void> send(Buffer& message, Tag tag);
    [[gnu::noinline]] Operation<void> send(std::span<Buffer> gather, Tag tag);

    /// Copies `contents` to the link. Returns false if the message would have to wait.
    bool send_at_once(ConstBytes contents, Tag tag);

    std::size_t max_size() const noexcept { return max_size_; }
    bool idle() const noexcept { return queue_.empty() && !window.asking(); }
    /// Sends one frame, if it can.
    bool step();
    /// Fails the messages that are still waiting, as the peer has no room for them.
    void fail_waiting(const Error& error) noexcept;

    SendWindow window;

private:
    class Send;

    [[gnu::noinline]] Operation<void> send_copy(ConstBytes contents, Tag tag);
    Operation<void> enqueue(std::span<Buffer> gather, std::size_t size, Tag tag, bool copied);
    Operation<void> too_large(std::size_t size) const;
    void count(std::size_t size) noexcept;

    Context& context_;
    std::size_t max_size_;
    std::size_t max_size_at_once_;
    std::size_t bytes_copied_ = 0;
    WorkQueue<Send> queue_;
};

}  // namespace belay::detail
