// A call through a Channel, from its first attempt to its last.
#include <belay/rpc/channel.hpp>
#include <belay/worker.hpp>

#include "base/failure.hpp"
#include "layers/rpc/dialler.hpp"
#include "layers/rpc/protocol.hpp"
#include "memory/claim.hpp"
#include "runtime/handle.hpp"

#include <list>

namespace belay::detail::rpc {

/// All that is needed to make a call again. It claims the memory, which no lease covers between attempts.
class Resend : Immovable {
public:
    Resend(std::string_view method, Buffer request, std::span<const Attachment> lend)
        : method(method), request(std::move(request)) {
        for (const Attachment& attachment : lend) attachments.push_back(attachment.standalone());
        claim();
    }

    void abandon() noexcept {
        abandoned_ = true;
        for (Claim& claim : claims_) claim.abandon();
    }
    /// Calls `start` while our own claims do not make the memory busy.
    template <class Start>
    void attempt(Start start) {
        if (!abandoned_) return start();
        // The new claims come first, so that the memory never looks settled.
        const std::size_t earlier = claims_.size();
        claim();
        claims_.erase(claims_.begin(), std::next(claims_.begin(), static_cast<std::ptrdiff_t>(earlier)));
        start();
        abandon();
    }

    std::string method;
    Buffer request;
    std::vector<Attachment> attachments;

private:
    void claim() {
        if (request) claims_.emplace_back().hold(request, false);
        for (const Attachment& attachment : attachments) {
            if (!attachment.memory) continue;
            const bool writes = attachment.options.access != Access::read;
            Claim& claim = claims_.emplace_back();
            attachment.pages ? claim.hold(attachment.memory, writes, *attachment.pages)
                             : claim.hold(attachment.memory, writes);
        }
    }

    std::list<Claim> claims_;
    bool abandoned_ = false;
};

namespace {

enum class Stage { connecting, calling };

bool worth_repeating(const Error& error, Stage stage, std::size_t attempt) noexcept {
    if (error.effect() != Effect::none || error.application_code() != 0) return false;
    switch (code_of(error)) {
        case Errc::closed:
        case Errc::peer_lost:
        case Errc::refused:
        case Errc::queue_full: return true;
        case Errc::timed_out: return stage == Stage::connecting;
        case Errc::buffer_busy: return attempt > 1;  // The leases of the last attempt are not yet fenced.
        default: return false;
    }
}

template <class T>
class ChannelCall final : public Outcome<T> {
public:
    static Operation<T> start(Dialler& dialler, std::string_view method, Buffer request,
                              const CallOptions& options) {
        Ref<ChannelCall> call(new ChannelCall(dialler, method, std::move(request), options));
        Operation<T> operation = submitted(call);
        if (call->ready()) return operation;
        if (options.timeout != Duration::max()) call->cancel_after(options.timeout);
        call->task_ = dialler.engine().spawn(call->run());
        return operation;
    }

private:
    ChannelCall(Dialler& dialler, std::string_view method, Buffer request, const CallOptions& options)
        : Outcome<T>(&dialler.engine()),
          dialler_(&dialler),
          deadline_(dialler.engine().deadline_after(options.timeout)),
          resend_(std::make_unique<Resend>(method, std::move(request), options.lend)) {}

    Task<> run() {
        const Ref<ChannelCall> alive(this);
        const Ref<Dialler> dialler = dialler_;
        for (std::size_t attempt = 1;; ++attempt) {
            Result<void> connected;
            if (!dialler->connected()) connected = co_await dialler->connect().result();
            if (connected) {
                resend_->attempt([this] { attempt_ = send(); });
                Result<T> result = co_await attempt_.result();
                if (result) co_return end(std::move(result));
                last_failure_ = result.error();
            } else {
                last_failure_ = connected.error();
            }
            if (attempt == dialler->options.max_attempts ||
                !worth_repeating(last_failure_, connected ? Stage::calling : Stage::connecting, attempt)) {
                co_return end(last_failure_);
            }
            static_cast<void>(co_await dialler->engine().sleep(dialler->backoff(attempt)).result());
        }
    }

    Operation<T> send() {
        const Duration left = deadline_ == never ? Duration::max() : deadline_ - dialler_->engine().now();
        const CallOptions options{left, resend_->attachments};
        if constexpr (std::is_same_v<T, Response>) {
            return dialler_->client().borrow(resend_->method, resend_->request, options);
        } else {
            return dialler_->client().call(resend_->method, resend_->request, options);
        }
    }

    void end(Result<T> result) noexcept {
        result ? this->succeed(std::move(*result)) : this->fail(result.error());
        const Ref<Dialler> dialler = std::move(dialler_);
        const std::unique_ptr<Resend> resend = std::move(resend_);
    }

    void on_cancel(Errc why) noexcept override {
        Operation<T> attempt = std::move(attempt_);
        if (!attempt) {
            task_.cancel();
            return end(last_failure_.code()
                           ? Error(why, "the last attempt failed: " + last_failure_.message())
                           : Error(why));
        }
        Internals::state(attempt)->cancel(why);
        Result<T> result = std::move(attempt).take();
        task_.cancel();
        end(std::move(result));
    }
    void on_detach() noexcept override {
        if (resend_) resend_->abandon();
    }

    Ref<Dialler> dialler_;  // These two are null once the call has ended.
    TimePoint deadline_;
    std::unique_ptr<Resend> resend_;
    Operation<T> attempt_;
    Error last_failure_;
    Operation<void> task_;
};

template <class T, class Request>
Operation<T> call_through(const Ref<RefCounted>& state, std::string_view method, Request request,
                          const CallOptions& options) {
    Dialler* const dialler = Handle<Dialler>::get(state);
    if (dialler == nullptr) return failed<T>(nullptr, empty_handle("Channel"));
    Engine& engine = dialler->engine();
    engine.check_thread();
    try {
        engine.check_process();
        if (!engine.alive()) raise(Errc::closed, "the Channel's worker is gone");
        if constexpr (std::is_same_v<Request, Buffer>) {
            return ChannelCall<T>::start(*dialler, method, std::move(request), options);
        } else {
            return ChannelCall<T>::start(*dialler, method, engine.pool().copy(request), options);
        }
    } catch (const Exception& exception) {
        return failed<T>(&engine, exception.error());
    }
}

}  // namespace

}  // namespace belay::detail::rpc

namespace belay::rpc {

using detail::rpc::call_through;
using DiallerHandle = detail::Handle<detail::rpc::Dialler>;

Channel::Channel(Worker& worker, std::string address, ChannelOptions options)
    : state_(new DiallerHandle(detail::make_ref<detail::rpc::Dialler>(*detail::Internals::state(worker),
                                                                      std::move(address), options))) {}

Operation<Message> Channel::call(std::string_view method, Buffer request, CallOptions options) {
    return call_through<Message>(state_, method, std::move(request), options);
}

Operation<Message> Channel::call(std::string_view method, std::span<const std::byte> request,
                                 CallOptions options) {
    return call_through<Message>(state_, method, request, options);
}

Operation<Response> Channel::borrow(std::string_view method, Buffer request, CallOptions options) {
    return call_through<Response>(state_, method, std::move(request), options);
}

Operation<Response> Channel::borrow(std::string_view method, std::span<const std::byte> request,
                                    CallOptions options) {
    return call_through<Response>(state_, method, request, options);
}

Connection Channel::connection() const noexcept {
    return state_ ? DiallerHandle::get(state_)->client().connection() : Connection();
}

}  // namespace belay::rpc
