#include "interop/ucx/raw_context.hpp"

#include "interop/ucx/active_message.hpp"
#include "interop/ucx/exposure.hpp"
#include "interop/ucx/listener.hpp"
#include "interop/ucx/raw_endpoint.hpp"

namespace belay::detail::ucx {

RawContext::RawContext(Engine& engine, const UcxOptions& options)
    : Progress(engine, options, *this), shutdown_job_([this] { close_within_linger(); }) {
    engine.listeners.push_back(shutdown_job_);  // The worker runs these as it shuts down.
}

RawContext::~RawContext() = default;

RawContext& RawContext::require_open() {
    if (stage_ != Stage::open) closed_error().raise();
    return *this;
}

Operation<Message> RawContext::tag_receive(TagFilter filter, const Buffer* into) {
    if (stage_ == Stage::closed) closed_error().raise();
    return tags_.receive(filter, into);
}

void RawContext::am_register(std::uint16_t id) {
    require_open();
    if (am_ids_.contains(id)) return;
    ucp().am_register(id);
    am_ids_.insert(id);
}

Operation<api::ActiveMessage> RawContext::am_receive(std::uint16_t id) {
    if (!am_ids_.contains(id))
        raise(Errc::invalid_argument, "active messages with the id {} are dropped until am_register", id);
    return active_messages_.take(TagFilter{id});
}

Operation<void> RawContext::flush() {
    require_open();
    return flushes_.submit(WorkList::Kind::flush, [this](Work& work) { ucp().flush_worker(work); });
}

bool RawContext::on_active_message(const ArrivedMessage& message) noexcept {
    if (stage_ == Stage::closed) return false;
    const auto sender = senders_.find(message.sender);
    auto state =
        make_ref<RawActiveMessage>(*this, message, sender != senders_.end() ? sender->second : nullptr);
    active_messages_.push(make_handle<api::ActiveMessage>(std::move(state)), 0, message.id);
    return message.rendezvous.has_value();
}

void RawContext::add(RawListener& listener) noexcept { listeners_.push_back(listener); }

void RawContext::add(ExposedMemory& exposure) noexcept { exposures_.push_back(exposure); }

void RawContext::add(RawEndpoint& endpoint, ucp_ep* handle) {
    endpoints_.push_back(endpoint);
    senders_[handle] = &endpoint;
}

void RawContext::remove(RawEndpoint& endpoint) noexcept {
    static_cast<detail::ListNode<RawEndpoint>&>(endpoint).unlink();
    // The end waits, because UCX may be calling this.
    if (stage_ == Stage::closing && endpoints_.empty()) engine().schedule(finish_job_);
}

Operation<void> RawContext::close() {
    begin_close();
    return stage_ == Stage::closed ? succeeded<void>(engine()) : closed_.wait(engine(), true);
}

void RawContext::on_handle_dropped() noexcept {
    handle_.reset();
    close_within_linger();
}

void RawContext::close_within_linger() noexcept {
    if (stage_ == Stage::closed || linger_.deadline() != never) return;
    engine().start_after(linger_, engine().options().linger);
    shutdown_job_.unlink();
    engine().add(abort_job_);
    begin_close();
}

void RawContext::begin_close() noexcept {
    if (stage_ != Stage::open) return;
    stage_ = Stage::closing;
    while (!listeners_.empty()) listeners_.front().stop();
    for (RawEndpoint& endpoint : endpoints_) endpoint.begin_close();
    if (endpoints_.empty()) engine().schedule(finish_job_);
}

void RawContext::abort() noexcept {
    if (std::exchange(stage_, Stage::closed) == Stage::closed) return;
    const Ref<RawContext> last = std::move(self_);
    linger_.stop();
    shutdown_job_.unlink();
    finish_job_.unlink();

    const Error error = closed_error();
    flushes_.fail_all(error);  // UCX would report success once the endpoints have gone.
    while (!listeners_.empty()) listeners_.front().stop();
    List<RawEndpoint> endpoints;
    endpoints.splice(endpoints_);
    while (!endpoints.empty()) endpoints.pop_front().abort(error);
    tags_.discard(error);
    active_messages_.discard(error);
    const bool fenced = stop();

    for (ExposedMemory& exposure : exposures_) fenced ? exposure.deregister() : exposure.abandon();
    closed_.succeed();
    engine().remove(abort_job_);
    engine().release_owners();
}

}  // namespace belay::detail::ucx
