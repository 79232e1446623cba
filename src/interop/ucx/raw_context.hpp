#pragma once

#include "connection/inbox.hpp"
#include "interop/ucx/handles.hpp"
#include "interop/ucx/tag_matcher.hpp"
#include "interop/ucx/work.hpp"

#include <map>
#include <set>

namespace belay::detail::ucx {

class ExposedMemory;
class RawEndpoint;
class RawListener;

/// The state behind a Context. It keeps itself alive until it has closed, and ends with its worker.
class RawContext final : WorkerEvents, public Progress {
public:
    static constexpr const char* public_name = "ucx::Context";

    RawContext(Engine& engine, const UcxOptions& options);
    /// Listeners, endpoints and exposures each keep one, for as long as their own handles last.
    api::Context handle() { return handle_.lock(*this); }
    /// Throws `closed` once closing has begun.
    RawContext& require_open();

    Operation<Message> tag_receive(TagFilter filter, const Buffer* into);
    void am_register(std::uint16_t id);
    Operation<api::ActiveMessage> am_receive(std::uint16_t id);
    Operation<void> flush();

    Operation<void> close();
    void abort() noexcept;
    /// Closes within Options::linger.
    void on_handle_dropped() noexcept;

    // A listener is listed until it stops, an exposure until it is released, and an endpoint until UCX has
    // closed it.
    void add(RawListener& listener) noexcept;
    void add(ExposedMemory& exposure) noexcept;
    void add(RawEndpoint& endpoint, ucp_ep* handle);
    /// UCX may use the handle again as soon as it is asked to close the endpoint.
    void forget(ucp_ep* handle) noexcept { senders_.erase(handle); }
    void remove(RawEndpoint& endpoint) noexcept;

private:
    enum class Stage : std::uint8_t { open, closing, closed };

    ~RawContext() override;
    void begin_close() noexcept;
    void close_within_linger() noexcept;
    void on_tagged_message(const ProbedMessage& message) override { tags_.push(message); }
    bool on_active_message(const ArrivedMessage& message) noexcept override;

    Ref<RawContext> self_{this};
    WeakHandle<api::Context, RawContext> handle_;
    Stage stage_ = Stage::open;

    List<RawListener> listeners_;
    List<RawEndpoint> endpoints_;
    List<ExposedMemory> exposures_;
    std::map<ucp_ep*, RawEndpoint*> senders_;

    TagMatcher tags_{*this};
    std::set<std::uint16_t> am_ids_;
    Inbox<api::ActiveMessage> active_messages_{engine(), *this, nullptr};  // An id serves as the tag.
    WorkList flushes_{*this, *this};

    Signal<void> closed_;
    Timer linger_{[this] { abort(); }};
    Job shutdown_job_;
    Job abort_job_{[this] { abort(); }};
    Job finish_job_{[this] { abort(); }};
};

}  // namespace belay::detail::ucx
