// How a RawConnection gets from nothing to connected.
#include "interop/verbs/raw_connection.hpp"

namespace belay::detail::verbs {

namespace {

// The connection manager's messages leave this many bytes for a program, after librdmacm's own header.
constexpr std::size_t most_with_request = 56;
constexpr std::size_t most_with_acceptance = 196;
constexpr std::size_t most_with_rejection = 148;

void require_room(ConstBytes private_data, std::size_t most) {
    if (private_data.size() <= most) return;
    raise(Errc::too_large, "{} bytes of private data are more than the {} that fit", private_data.size(),
          most);
}

}  // namespace

/// Waits for the connection manager. That cannot undo a call, so cancelling ends the connection.
class RawConnection::CmWait final : public Outcome<void> {
public:
    explicit CmWait(RawConnection& raw) noexcept : Outcome(raw.engine_.get()), raw_(raw) {}

private:
    void on_cancel(Errc why) noexcept override {
        fail(Error(why));
        raw_.end(Error(Errc::closed, "connecting was cancelled"));
    }

    RawConnection& raw_;  // It finishes this wait before it is destroyed.
};

void RawConnection::open(const VerbsOptions& options) {
    queue_pair_ =
        verbs_module().open_queue_pair(engine_->transports.get("verbs"), options, cm_id_.get(), *this);
}

Operation<void> RawConnection::resolve(const SocketAddress* local, const SocketAddress& peer) {
    return start_cm_wait(Stage::resolving, [&] {
        watch(make_cm_id(*engine_));
        cm_id_->resolve(local, peer, engine_->options());
    });
}

void RawConnection::take_request(std::unique_ptr<CmId> request) noexcept {
    stage_ = Stage::requested;
    try {
        watch(std::move(request));
        open(engine_->options().verbs);
    } catch (const Exception& exception) {
        end(exception.error());
    }
}

api::Endpoint RawConnection::endpoint() const {
    if (cm_id_) raise(Errc::invalid_argument, "endpoint() is for a connection from open()");
    return usable_queue_pair().endpoint();
}

void RawConnection::connect_to(const api::Endpoint& peer) {
    require_stage(Stage::opened, "connect_to() is called once, on a connection from open()");
    try {
        queue_pair_->connect(peer);
    } catch (const Exception& exception) {
        // Only a bad endpoint is certain to have left the queue pair as it was.
        if (exception.error().code() != Errc::invalid_argument) end(exception.error());
        throw;
    }
    reach(Stage::connected);
}

Operation<void> RawConnection::connect(ConstBytes private_data) {
    require_stage(Stage::resolved, "connect() is called once, on a connection from resolve()");
    require_room(private_data, most_with_request);
    return start_cm_wait(Stage::connecting, [&] { cm_id_->connect(queue_pair_->parameters, private_data); });
}

Operation<void> RawConnection::accept(ConstBytes private_data) {
    require_stage(Stage::requested, "accept() is called once, on a connection from a Listener");
    require_room(private_data, most_with_acceptance);
    return start_cm_wait(Stage::connecting, [&] {
        queue_pair_->connect(*cm_id_);
        cm_id_->accept(queue_pair_->parameters, private_data);
    });
}

void RawConnection::reject(ConstBytes private_data) {
    require_room(private_data, most_with_rejection);
    if (stage_ == Stage::ended) return;
    require_stage(Stage::requested, "reject() is for a connection from a Listener that was not accepted");
    cm_id_->reject(private_data);
    end(closed_locally());
}

void RawConnection::require_stage(Stage stage, const char* rule) const {
    if (closed_error_) closed_error_->raise();
    if (stage_ != stage) raise(Errc::invalid_argument, rule);
}

void RawConnection::watch(std::unique_ptr<CmId> cm_id) {
    cm_id_ = std::move(cm_id);
    cm_id_->start([this](const CmEvent& event) {
        try {
            switch (event.kind) {
                case CmEvent::resolved: open(engine_->options().verbs); return reach(Stage::resolved);
                case CmEvent::accepted:
                    queue_pair_->connect(*cm_id_);
                    cm_id_->confirm();
                    return reach(Stage::connected);
                case CmEvent::established: return reach(Stage::connected);
                case CmEvent::ended:
                    // The end must overtake neither what has arrived, nor the failure that caused it.
                    if (queue_pair_) queue_pair_->drain();
                    return end(event.error);
                case CmEvent::requested: return;
            }
        } catch (const Exception& exception) {
            end(exception.error());
        }
    });
}

Operation<void> RawConnection::start_cm_wait(Stage stage, const std::function<void()>& action) {
    Ref<Outcome<void>> wait = cm_wait_ = make_ref<CmWait>(*this);
    stage_ = stage;
    try {
        action();
        engine_->start_after(timer_, engine_->options().handshake_timeout);
    } catch (const Exception& exception) {
        end(exception.error());
    }
    return submitted(std::move(wait));
}

void RawConnection::reach(Stage stage) {
    stage_ = stage;
    timer_.stop();
    if (cm_wait_) std::exchange(cm_wait_, {})->succeed();
    if (stage == Stage::connected) sends_.start(*queue_pair_);
}

}  // namespace belay::detail::verbs
