#pragma once

#include "interop/ucx/raw_context.hpp"
#include "interop/ucx/stream_inbox.hpp"

namespace belay::detail::ucx {

/// The state behind an Endpoint. It keeps itself alive until UCX has closed it, which is its own Request.
class RawEndpoint final : public RefCounted, public ListNode<RawEndpoint>, EndpointEvents, Request {
public:
    static constexpr const char* public_name = "ucx::Endpoint";
    using Create = std::function<ucp_ep*(Ucp&, EndpointEvents&)>;

    /// `errors` is empty if the peer chose it.
    static api::Endpoint make(RawContext& context, std::optional<api::ErrorHandling> errors,
                              const Create& create);
    RawEndpoint(RawContext& context, std::optional<api::ErrorHandling> errors, const Create& create);

    api::Endpoint handle() { return handle_.lock(*this); }
    Engine& engine() const noexcept { return context_->engine(); }
    RawContext& context() const noexcept { return *context_; }
    /// Throws once closing has begun.
    ucp_ep* usable() const;
    bool survives_atomics() const noexcept { return survives_atomics_; }

    /// `post(ucp, endpoint, work)` is as for WorkList::submit.
    template <class T = void, class Post>
    Operation<T> submit(Post post) {
        ucp_ep* endpoint = usable();
        return work_.submit<T>(WorkList::Kind::transfer,
                               [&](Work& work) { post(context_->ucp(), endpoint, work); });
    }
    /// Must not be called once UCX has been asked to close the endpoint.
    Operation<void> flush();
    StreamInbox& stream() noexcept { return stream_; }

    Operation<void> ended();
    Operation<void> close();
    void begin_close() noexcept;
    /// Must not be called from one of UCX's callbacks.
    void abort(const Error& error) noexcept;
    /// Closes within Options::linger.
    void on_handle_dropped() noexcept;

private:
    enum class Stage : std::uint8_t { open, draining, disconnecting, ended };
    static constexpr std::size_t stream_staging_size = 16 * kibibyte;

    static Error closed_locally() { return {Errc::closed, "the endpoint was closed at this end"}; }
    void post_stream_receive() noexcept;
    void flush_and_disconnect();
    bool may_be_in_use() const noexcept;
    void disconnect() noexcept;
    void end(const Error& error) noexcept;

    void on_failure(const Error& error) noexcept override;
    void on_stream_received(std::size_t size) noexcept override;
    void on_complete(const Error* error) noexcept override;
    bool pins_worker() const noexcept override { return endpoint_ != nullptr && may_be_in_use(); }
    void on_leaked() noexcept override { disconnect_timer_.stop(); }

    Ref<RawContext> context_;
    api::Context keeps_context_open_;
    WeakHandle<api::Endpoint, RawEndpoint> handle_;
    const bool survives_atomics_;
    Stage stage_ = Stage::open;
    bool failed_ = false;           // UCX itself has failed the endpoint, and so ends all of its requests.
    std::optional<Error> refusal_;  // New work fails with this once closing has begun.

    WorkList work_{*context_, *this};
    StreamInbox stream_{engine(), *this};
    std::array<std::byte, stream_staging_size> stream_staging_;
    Signal<void> ended_;
    Signal<void> closed_;
    Timer linger_{[this] { abort(closed_locally()); }};
    Backoff backoff_;
    Timer disconnect_timer_{[this] { disconnect(); }};

    ucp_ep* endpoint_;  // It is null once UCX has been asked to close it.
};

}  // namespace belay::detail::ucx
