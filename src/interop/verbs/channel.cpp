#include "interop/verbs/channel.hpp"

#include "interop/verbs/grant.hpp"

namespace belay::detail::verbs {

namespace {

Error closed_here() { return {Errc::closed, "the connection was closed at this end"}; }

}  // namespace

/// What the user's handles share. Operations keep the channel alive, but not open.
class Channel::Handle final : public RefCounted {
public:
    explicit Handle(Channel& channel) noexcept : channel(&channel) {}

    Ref<Channel> channel;

private:
    ~Handle() override {
        if (channel->engine().inherited()) {
            channel.leak();
        } else {
            channel->close_within_linger();
        }
    }
};

Ref<Channel> Channel::make(Engine& engine) { return Ref<Channel>(new Channel(engine)); }

Channel::Channel(Engine& engine)
    : engine_(&engine),
      self_(this),
      sends_(engine,
             [this] {
                 if (stage_ == Stage::closing) end_here();
             }),
      receives_(engine, *this),
      step_timer_([this] {
          end(failure(Errc::timed_out, "{} did not answer within the Options::handshake_timeout of {} ms",
                      rendezvous_->peer().to_string(),
                      engine_->options().handshake_timeout / std::chrono::milliseconds(1)));
      }),
      linger_timer_([this] { end_here(); }),
      shutdown_job_([this] {
          engine_->add(abort_job_);
          close_within_linger();
      }),
      abort_job_([this] { end_here(); }),
      farewell_job_([this] { let_go(); }) {
    engine.listeners.push_back(shutdown_job_);  // which the worker runs as it shuts down
}

Channel::~Channel() = default;

api::Connection Channel::handle() { return Internals::make<api::Connection>(make_ref<Handle>(*this)); }

Channel* Channel::find(const api::Connection& connection) noexcept {
    if (!connection) return nullptr;
    Channel& channel = *static_cast<Handle&>(*Internals::state(connection)).channel;
    return channel.engine_->inherited() ? nullptr : &channel;
}

Channel& Channel::of(const api::Connection& connection) {
    Channel* channel = find(connection);
    if (channel == nullptr) {
        raise(Errc::invalid_argument,
              connection ? "this connection belongs to the parent process" : "the Connection is empty");
    }
    channel->engine_->check_thread();
    return *channel;
}

Queues& Channel::usable_queues() const {
    if (refusal_) refusal_->raise();
    return *queues_;
}

api::Exposure Channel::expose(Buffer memory, Access access) {
    auto grant = make_ref<Grant>(*engine_, usable_queues(), std::move(memory), access);
    grants_.push_back(*grant);
    return Internals::make<api::Exposure>(std::move(grant));
}

api::QueuePairState Channel::state() const { return stage_ == Stage::ended ? last_state_ : queues_->state(); }

Operation<void> Channel::close() {
    begin_close();
    if (stage_ != Stage::ended) return closed_.wait(*engine_, true);
    return loss_ ? failed<void>(engine_.get(), *loss_) : succeeded<void>(*engine_);
}

void Channel::begin_close() noexcept {
    if (stage_ >= Stage::closing) return;
    if (stage_ != Stage::connected || sends_.idle()) return end_here();
    stage_ = Stage::closing;
    refusal_ = closed_here();
}

void Channel::close_within_linger() noexcept {
    begin_close();
    if (stage_ != Stage::ended && linger_timer_.deadline() == never)
        engine_->start_after(linger_timer_, engine_->options().linger);
}

void Channel::end_here() noexcept { end(closed_here()); }

void Channel::end(const Error& error) noexcept {
    if (std::exchange(stage_, Stage::ended) == Stage::ended) return;
    refusal_ = error.with(Effect::none);
    if (!sends_.idle()) loss_ = error.with(Effect::unknown);
    shutdown_job_.unlink();
    step_timer_.stop();
    linger_timer_.stop();

    if (queues_) {
        try {
            last_state_ = queues_->state();
        } catch (const Exception&) {  // A device that has failed has no more to say.
        }
        last_state_.stage = api::QueuePairState::Stage::ended;
        queues_->stop();
    }
    if (rendezvous_) rendezvous_->stop();

    // Only now is the memory out of the device's reach.
    while (!grants_.empty()) grants_.front().withdraw();
    sends_.fail_all(*refusal_);
    receives_.finish(*refusal_);
    if (step_) std::exchange(step_, {})->fail(*refusal_);
    loss_ ? closed_.fail(*loss_) : closed_.succeed();
    engine_->remove(abort_job_);

    // Later, because this may be running under the queues.
    engine_->alive() ? engine_->schedule(farewell_job_) : let_go();
}

void Channel::let_go() noexcept {
    const Ref<Channel> last = std::move(self_);
    queues_.reset();
    engine_->release_owners();
}

}  // namespace belay::detail::verbs
