#pragma once

#include "interop/verbs/exposure.hpp"
#include "interop/verbs/receives.hpp"
#include "interop/verbs/sends.hpp"

namespace belay::detail::verbs {

/// The state behind a raw connection. It keeps itself alive until it has ended, and ends with its worker.
class RawConnection final : public RefCounted, QueuePairEvents {
public:
    explicit RawConnection(Engine& engine);
    /// Makes the first handle. When its last copy goes, the connection closes.
    api::Connection handle();
    /// Throws `invalid_argument` for an empty handle, and in a forked child.
    static RawConnection& of(const api::Connection& connection);
    /// Returns null where of() would throw.
    static RawConnection* find(const api::Connection& connection) noexcept;

    Engine& engine() const noexcept { return *engine_; }

    // These are in raw_connection_setup.cpp. A connection starts with one of the first three.

    void open(const VerbsOptions& options);
    Operation<void> resolve(const SocketAddress* local, const SocketAddress& peer);
    void take_request(std::unique_ptr<CmId> request) noexcept;
    void connect_to(const api::Endpoint& peer);
    Operation<void> connect(ConstBytes private_data);
    Operation<void> accept(ConstBytes private_data);
    void reject(ConstBytes private_data);
    api::Endpoint endpoint() const;
    const CmId* cm_id() const noexcept { return cm_id_.get(); }

    template <class T>
    Operation<T> submit(const WorkRequest& request, std::span<const Buffer> buffers) {
        if (closed_error_) return failed<T>(engine_.get(), *closed_error_);
        return sends_.submit<T>(request, buffers, queue_pair_->limits);
    }
    void post_receive(const Buffer& buffer) { receives_.post(buffer, usable_queue_pair()); }
    Operation<api::Received> receive() { return receives_.take(); }
    api::Exposure expose(Buffer memory, Access access);
    api::QueuePairState state() const;

    Operation<void> close();
    /// Closes within Options::linger. Operations keep the connection alive, but only handles keep it open.
    void on_handle_dropped() noexcept;
    void end(const Error& error) noexcept;

private:
    enum class Stage { opened, resolving, resolved, requested, connecting, connected, closing, ended };
    class CmWait;

    RawQueuePair& usable_queue_pair() const;
    void require_stage(Stage stage, const char* rule) const;
    void watch(std::unique_ptr<CmId> cm_id);
    Operation<void> start_cm_wait(Stage stage, const std::function<void()>& action);
    void reach(Stage stage);
    void on_timeout();

    static Error closed_locally() { return {Errc::closed, "the connection was closed at this end"}; }
    void begin_close() noexcept;
    void release_self() noexcept;

    void on_send_completed(std::uint64_t previous) override { sends_.on_send_completed(previous); }
    void on_receive_completed(std::size_t size, api::Immediate immediate, bool is_write) override {
        receives_.on_receive_completed(size, immediate, is_write);
    }
    void on_first_packet() override {
        if (stage_ == Stage::connecting && cm_id_) cm_id_->notify();
    }
    void on_failed(const Error& error) override { end(error); }

    Ref<Engine> engine_;
    Ref<RawConnection> self_{this};
    Stage stage_ = Stage::opened;
    std::optional<Error> closed_error_;     // New work fails with this once closing has begun.
    std::optional<Error> lost_work_error_;  // This is set if it ended with work unfinished.
    std::unique_ptr<CmId> cm_id_;
    std::unique_ptr<RawQueuePair> queue_pair_;
    api::QueuePairState last_state_;

    Sends sends_;
    Receives receives_{*engine_, *this};
    List<ExposedMemory> exposures_;
    Ref<Outcome<void>> cm_wait_;
    Signal<void> closed_;
    Timer timer_{[this] { on_timeout(); }};  // It bounds a wait for the connection manager, or the linger.
    Job shutdown_job_;
    Job abort_job_{[this] { end(closed_locally()); }};
    Job release_job_{[this] { release_self(); }};
};

}  // namespace belay::detail::verbs
