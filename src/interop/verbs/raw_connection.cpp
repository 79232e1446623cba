#include "interop/verbs/raw_connection.hpp"

namespace belay::detail::verbs {

RawConnection::RawConnection(Engine& engine)
    : engine_(&engine),
      sends_(engine,
             [this] {
                 if (stage_ == Stage::closing) end(closed_locally());
             }),
      shutdown_job_([this] {
          engine_->add(abort_job_);
          on_handle_dropped();
      }) {
    engine.listeners.push_back(shutdown_job_);  // The worker runs these as it shuts down.
}

api::Connection RawConnection::handle() {
    return Internals::make<api::Connection>(make_ref<Handle<RawConnection>>(Ref(this)));
}

RawConnection* RawConnection::find(const api::Connection& connection) noexcept {
    return Handle<RawConnection>::get_if_ours(Internals::state(connection));
}

RawConnection& RawConnection::of(const api::Connection& connection) {
    RawConnection* raw = find(connection);
    if (raw == nullptr) {
        raise(Errc::invalid_argument,
              connection ? "this connection belongs to the parent process" : "the Connection is empty");
    }
    raw->engine_->check_thread();
    return *raw;
}

RawQueuePair& RawConnection::usable_queue_pair() const {
    if (closed_error_) closed_error_->raise();
    return *queue_pair_;
}

api::Exposure RawConnection::expose(Buffer memory, Access access) {
    auto exposed = make_ref<ExposedMemory>(*engine_, usable_queue_pair(), std::move(memory), access);
    exposures_.push_back(*exposed);
    return Internals::make<api::Exposure>(make_ref<Handle<ExposedMemory>>(std::move(exposed)));
}

api::QueuePairState RawConnection::state() const {
    return stage_ == Stage::ended ? last_state_ : queue_pair_->state();
}

Operation<void> RawConnection::close() {
    begin_close();
    if (stage_ != Stage::ended) return closed_.wait(*engine_, true);
    return lost_work_error_ ? failed<void>(engine_.get(), *lost_work_error_) : succeeded<void>(*engine_);
}

void RawConnection::begin_close() noexcept {
    if (stage_ >= Stage::closing) return;
    if (stage_ != Stage::connected || sends_.idle()) return end(closed_locally());
    stage_ = Stage::closing;
    closed_error_ = closed_locally();
}

void RawConnection::on_handle_dropped() noexcept {
    begin_close();
    if (stage_ != Stage::ended && timer_.deadline() == never)
        engine_->start_after(timer_, engine_->options().linger);
}

void RawConnection::on_timeout() {
    if (stage_ == Stage::closing) return end(closed_locally());
    end(failure(Errc::timed_out, "{} did not answer within the Options::handshake_timeout of {} ms",
                cm_id_->peer.to_string(),
                engine_->options().handshake_timeout / std::chrono::milliseconds(1)));
}

void RawConnection::end(const Error& error) noexcept {
    if (std::exchange(stage_, Stage::ended) == Stage::ended) return;
    closed_error_ = error.with(Effect::none);
    if (!sends_.idle()) lost_work_error_ = error.with(Effect::unknown);
    shutdown_job_.unlink();
    timer_.stop();

    if (queue_pair_) {
        try {
            last_state_ = queue_pair_->state();
        } catch (const Exception&) {  // A device that has failed has no more to say.
        }
        last_state_.stage = api::QueuePairState::Stage::ended;
    }
    const bool fenced = !queue_pair_ || queue_pair_->stop();
    if (cm_id_) cm_id_->stop();

    while (!exposures_.empty()) exposures_.front().withdraw();
    sends_.fail_all(*closed_error_, fenced);
    receives_.finish(*closed_error_, fenced);
    if (cm_wait_) std::exchange(cm_wait_, {})->fail(*closed_error_);
    lost_work_error_ ? closed_.fail(*lost_work_error_) : closed_.succeed();
    engine_->remove(abort_job_);

    // Without a fence, the connection is never destroyed, so its queue pair and its memory stay.
    if (!fenced) return;
    // The release waits, because the queue pair may be calling this.
    engine_->alive() ? engine_->schedule(release_job_) : release_self();
}

void RawConnection::release_self() noexcept {
    const Ref<RawConnection> last = std::move(self_);
    queue_pair_.reset();
    engine_->release_owners();
}

}  // namespace belay::detail::verbs
