#pragma once

#include "memory/claim.hpp"
#include "runtime/loop.hpp"

#include <deque>

namespace belay::detail::ucx {

/// The bytes of an endpoint's stream that have arrived, and the one receive that reads them. A receive only
/// copies bytes. They leave the queue once its caller has taken the result, so a cancel loses none.
class StreamInbox : Immovable {
public:
    /// Receives keep `owner`, of which this is a part, alive.
    StreamInbox(Loop& loop, RefCounted& owner) noexcept : loop_(loop), owner_(owner) {}

    void append(ConstBytes bytes);
    /// Fills `into` if T is void. If T is std::size_t, it gives how much it has filled.
    template <class T>
    Operation<T> receive(const Buffer& into);
    /// A receive fails with `error` once too few bytes are left for it.
    void finish(const Error& error) noexcept;

private:
    class Receive;
    template <class T>
    class ReceiveOperation;

    void serve() noexcept;
    void retire() noexcept;

    Loop& loop_;
    RefCounted& owner_;
    std::deque<std::byte> unread_;
    Receive* current_ = nullptr;
    std::optional<Error> end_;
};

}  // namespace belay::detail::ucx
