#include "interop/ucx/raw_endpoint.hpp"

namespace belay::detail::ucx {

api::Endpoint RawEndpoint::make(RawContext& context, std::optional<api::ErrorHandling> errors,
                                const Create& create) {
    const auto raw = make_ref<RawEndpoint>(context.require_open(), errors, create);
    raw->retain();
    context.add(*raw, raw->endpoint_);
    raw->post_stream_receive();
    return raw->handle();
}

RawEndpoint::RawEndpoint(RawContext& context, std::optional<api::ErrorHandling> errors, const Create& create)
    : context_(&context),
      keeps_context_open_(context.handle()),
      survives_atomics_(errors == api::ErrorHandling::none ||
                        context.ucp().has_atomics_with_error_handling()),
      endpoint_(create(context.ucp(), *this)) {}

ucp_ep* RawEndpoint::usable() const {
    if (refusal_) refusal_->raise();
    return endpoint_;
}

Operation<void> RawEndpoint::flush() {
    return work_.submit(WorkList::Kind::flush,
                        [this](Work& work) { context_->ucp().flush(endpoint_, work); });
}

// UCX drops the unread part of a stream when its endpoint fails, and cannot cancel a receive of it. So a
// receive into our own memory is always posted.
void RawEndpoint::post_stream_receive() noexcept {
    while (stage_ <= Stage::draining) {
        const std::size_t size = context_->ucp().receive_stream(endpoint_, stream_staging_, *this);
        if (size == 0) return;
        stream_.append({stream_staging_.data(), size});
    }
}

void RawEndpoint::on_stream_received(std::size_t size) noexcept {
    stream_.append({stream_staging_.data(), size});
    post_stream_receive();
}

Operation<void> RawEndpoint::ended() {
    return stage_ == Stage::ended ? succeeded<void>(engine()) : ended_.wait(engine(), true);
}

Operation<void> RawEndpoint::close() {
    begin_close();
    if (stage_ != Stage::ended) return closed_.wait(engine(), true);
    return work_.confirmed() ? succeeded<void>(engine())
                             : failed<void>(&engine(), refusal_->with(Effect::unknown));
}

void RawEndpoint::begin_close() noexcept {
    if (stage_ != Stage::open) return;
    stage_ = Stage::draining;
    refusal_ = closed_locally();
    work_.idle().then([self = Ref(this)](const Result<void>&) { self->flush_and_disconnect(); });
}

// UCX's close flushes too, but once it has begun, the endpoint can no longer be aborted.
void RawEndpoint::flush_and_disconnect() {
    if (stage_ != Stage::draining) return;
    flush().then([self = Ref(this)](const Result<void>& flushed) {
        if (self->stage_ != Stage::draining) return;
        if (!flushed) return self->abort(flushed.error());
        self->stage_ = Stage::disconnecting;
        self->disconnect();
    });
}

void RawEndpoint::on_handle_dropped() noexcept {
    handle_.reset();
    begin_close();
    if (stage_ != Stage::ended && linger_.deadline() == never)
        engine().start_after(linger_, engine().options().linger);
    keeps_context_open_ = {};
}

void RawEndpoint::abort(const Error& error) noexcept {
    end(error);
    if (!context_->stopped()) disconnect();
}

void RawEndpoint::on_failure(const Error& error) noexcept {
    failed_ = true;
    end(error);
    engine().start_after(disconnect_timer_, {});  // The close waits, because UCX is calling this.
}

void RawEndpoint::end(const Error& error) noexcept {
    if (std::exchange(stage_, Stage::ended) == Stage::ended) return;
    refusal_ = error.with(Effect::none);
    linger_.stop();
    work_.fail_all(error);
    stream_.finish(*refusal_);
    ended_.succeed();
    work_.confirmed() ? closed_.succeed() : closed_.fail(error.with(Effect::unknown));
}

bool RawEndpoint::may_be_in_use() const noexcept {
    return !failed_ && (!work_.empty() || context_->messages_arriving > 0);
}

// A graceful close asserts that no rendezvous is unfinished. So an endpoint that may have one is forced, or
// waits if it cannot be.
void RawEndpoint::disconnect() noexcept {
    disconnect_timer_.stop();
    if (endpoint_ == nullptr) return;
    const Ref<RawEndpoint> alive(this);
    ucp_ep* const endpoint = std::exchange(endpoint_, nullptr);
    context_->forget(endpoint);
    context_->track(*this);
    if ((stage_ == Stage::ended || may_be_in_use()) && context_->ucp().try_abort(endpoint, *this)) return;
    if (!may_be_in_use()) return context_->ucp().close(endpoint, *this);
    endpoint_ = endpoint;
    engine().start_after(disconnect_timer_, backoff_.next());
}

// An error here says only that the peer went first, since the work was flushed or failed before.
void RawEndpoint::on_complete(const Error* /*error*/) noexcept {
    ListNode<Request>::unlink();
    endpoint_ = nullptr;
    disconnect_timer_.stop();
    end(closed_locally());
    context_->remove(*this);
    release();
}

}  // namespace belay::detail::ucx
