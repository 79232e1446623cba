#pragma once

#include "handshake/engine.hpp"
#include "interop/verbs/receives.hpp"
#include "interop/verbs/sends.hpp"

namespace belay::detail::verbs {

class Grant;

/// The state behind a raw connection. It keeps itself alive until it has ended, and ends with its worker.
class Channel final : public RefCounted, QueueEvents {
public:
    static Ref<Channel> make(Engine& engine);
    /// The first handle. When its last copy goes, the channel closes.
    api::Connection handle();
    /// Throws `invalid_argument` for an empty handle, and in a forked child.
    static Channel& of(const api::Connection& connection);
    /// Null instead.
    static Channel* find(const api::Connection& connection) noexcept;

    Engine& engine() const noexcept { return *engine_; }

    // Connecting, in channel_setup.cpp. A channel starts with one of the first three.

    void open(const VerbsOptions& options);
    Operation<void> resolve(const SocketAddress* local, const SocketAddress& peer);
    void take_request(std::unique_ptr<Rendezvous> request) noexcept;
    void connect_to(const api::Endpoint& peer);
    Operation<void> connect(ConstBytes private_data);
    Operation<void> accept(ConstBytes private_data);
    void reject(ConstBytes private_data);
    api::Endpoint endpoint() const;
    const Rendezvous* rendezvous() const noexcept { return rendezvous_.get(); }

    // Using it.

    template <class T>
    Operation<T> submit(const Order& order, std::span<const Buffer> buffers) {
        if (refusal_) return failed<T>(engine_.get(), *refusal_);
        return sends_.submit<T>(order, buffers, queues_->limits());
    }
    void post_receive(const Buffer& buffer) { receives_.post(buffer, usable_queues()); }
    Operation<api::Received> receive() { return receives_.take(); }
    api::Exposure expose(Buffer memory, Access access);
    api::QueuePairState state() const;

    // Ending it.

    Operation<void> close();
    void end(const Error& error) noexcept;

private:
    enum class Stage { opened, resolving, resolved, requested, connecting, connected, closing, ended };
    class Handle;
    class Step;

    explicit Channel(Engine& engine);
    ~Channel() override;

    Queues& usable_queues() const;
    void require_stage(Stage stage, const char* rule) const;
    void follow(std::unique_ptr<Rendezvous> rendezvous);
    Operation<void> take_step(Stage stage, const std::function<void()>& action);
    void finish_step(Stage stage);
    void on_news(const Rendezvous::News& news);

    void begin_close() noexcept;
    void close_within_linger() noexcept;
    void end_here() noexcept;
    void let_go() noexcept;

    void on_done(std::uint64_t previous) override { sends_.on_done(previous); }
    void on_arrival(std::size_t size, api::Immediate immediate, bool is_write) override {
        receives_.on_arrival(size, immediate, is_write);
    }
    void on_failed(const Error& error) override { end(error); }

    Ref<Engine> engine_;
    Ref<Channel> self_;
    Stage stage_ = Stage::opened;
    std::optional<Error> refusal_;  // of new work, from when it is closing
    std::optional<Error> loss_;     // if it ended with work unfinished
    std::unique_ptr<Rendezvous> rendezvous_;
    std::unique_ptr<Queues> queues_;
    api::QueuePairState last_state_;

    Sends sends_;
    Receives receives_;
    List<Grant> grants_;
    Ref<Outcome<void>> step_;
    Signal<void> closed_;
    Timer step_timer_;
    Timer linger_timer_;
    Job shutdown_job_;
    Job abort_job_;
    Job farewell_job_;
};

}  // namespace belay::detail::verbs
