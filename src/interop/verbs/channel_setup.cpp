// How a Channel gets from nothing to connected.
#include "interop/verbs/channel.hpp"

namespace belay::detail::verbs {

namespace {

// What the connection manager's messages leave for a program, after librdmacm's own header.
constexpr std::size_t most_with_request = 56;
constexpr std::size_t most_with_acceptance = 196;
constexpr std::size_t most_with_rejection = 148;

void require_room(ConstBytes private_data, std::size_t most) {
    if (private_data.size() <= most) return;
    failure(Errc::too_large, "{} bytes of private data are more than the {} that fit", private_data.size(),
            most)
        .raise();
}

}  // namespace

/// A wait for the connection manager, which cannot take a step back.
class Channel::Step final : public Outcome<void> {
public:
    explicit Step(Channel& channel) noexcept : Outcome(channel.engine_.get()), channel_(channel) {}

private:
    void on_cancel(Errc why) noexcept override {
        fail(Error(why));
        channel_.end(Error(Errc::closed, "connecting was cancelled"));
    }

    Channel& channel_;  // which finishes this before it goes
};

void Channel::open(const VerbsOptions& options) {
    const Module& module = verbs_module();
    queues_ = module.open_queues(engine_->transports.get("verbs"), options, rendezvous_.get(), *this);
}

Operation<void> Channel::resolve(const SocketAddress* local, const SocketAddress& peer) {
    return take_step(Stage::resolving, [&] {
        follow(rdmacm_module().make_rendezvous(*engine_));
        if (const std::optional<unsigned> traffic_class = engine_->options().verbs.traffic_class)
            rendezvous_->set_traffic_class(static_cast<std::uint8_t>(*traffic_class));
        rendezvous_->resolve(local, peer, engine_->options().handshake_timeout);
    });
}

void Channel::take_request(std::unique_ptr<Rendezvous> request) noexcept {
    stage_ = Stage::requested;
    try {
        follow(std::move(request));
        open(engine_->options().verbs);
    } catch (const Exception& exception) {
        end(exception.error());
    }
}

api::Endpoint Channel::endpoint() const {
    if (rendezvous_) raise(Errc::invalid_argument, "endpoint() is for a connection from open()");
    return usable_queues().endpoint();
}

void Channel::connect_to(const api::Endpoint& peer) {
    require_stage(Stage::opened, "connect_to() is called once, on a connection from open()");
    try {
        queues_->connect(peer);
    } catch (const Exception& exception) {
        // Only a bad endpoint is certain to have left the queue pair as it was.
        if (exception.error().code() != Errc::invalid_argument) end(exception.error());
        throw;
    }
    finish_step(Stage::connected);
}

Operation<void> Channel::connect(ConstBytes private_data) {
    require_stage(Stage::resolved, "connect() is called once, on a connection from resolve()");
    require_room(private_data, most_with_request);
    return take_step(Stage::connecting, [&] { rendezvous_->connect(queues_->terms(), private_data); });
}

Operation<void> Channel::accept(ConstBytes private_data) {
    require_stage(Stage::requested, "accept() is called once, on a connection from a Listener");
    require_room(private_data, most_with_acceptance);
    return take_step(Stage::connecting, [&] {
        queues_->connect(*rendezvous_);
        rendezvous_->accept(queues_->terms(), private_data);
    });
}

void Channel::reject(ConstBytes private_data) {
    require_room(private_data, most_with_rejection);
    if (stage_ == Stage::ended) return;
    require_stage(Stage::requested, "reject() is for a connection from a Listener that was not accepted");
    rendezvous_->reject(private_data);
    end_here();
}

void Channel::require_stage(Stage stage, const char* rule) const {
    if (refusal_) refusal_->raise();
    if (stage_ != stage) raise(Errc::invalid_argument, rule);
}

void Channel::follow(std::unique_ptr<Rendezvous> rendezvous) {
    rendezvous_ = std::move(rendezvous);
    rendezvous_->start([this](const Rendezvous::News& news) {
        try {
            on_news(news);
        } catch (const Exception& exception) {
            end(exception.error());
        }
    });
}

Operation<void> Channel::take_step(Stage stage, const std::function<void()>& action) {
    Ref<Outcome<void>> step = step_ = make_ref<Step>(*this);
    stage_ = stage;
    try {
        action();
        engine_->start_after(step_timer_, engine_->options().handshake_timeout);
    } catch (const Exception& exception) {
        end(exception.error());
    }
    return submitted(std::move(step));
}

void Channel::finish_step(Stage stage) {
    stage_ = stage;
    step_timer_.stop();
    if (step_) std::exchange(step_, {})->succeed();
    if (stage == Stage::connected) sends_.start(*queues_);
}

void Channel::on_news(const Rendezvous::News& news) {
    switch (news.kind) {
        case Rendezvous::News::resolved: open(engine_->options().verbs); return finish_step(Stage::resolved);
        case Rendezvous::News::accepted:
            queues_->connect(*rendezvous_);
            rendezvous_->confirm();
            return finish_step(Stage::connected);
        case Rendezvous::News::established: return finish_step(Stage::connected);
        case Rendezvous::News::ended:
            // The end must overtake neither what has arrived, nor the failure that made the peer disconnect.
            if (queues_) queues_->drain();
            return end(news.error);
        case Rendezvous::News::requested: return;
    }
}

}  // namespace belay::detail::verbs
