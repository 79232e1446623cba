#pragma once

#include "drivers/verbs/device_set.hpp"
#include "drivers/verbs/send_queue.hpp"
#include "drivers/verbs/slots.hpp"
#include "interop/verbs/queues.hpp"
#include "transport/verbs/keys.hpp"

namespace belay::detail::verbs {

/// A raw connection's queue pair, made of the same parts as the transport's.
class DeviceQueues final : public Queues, CompletionSink {
public:
    DeviceQueues(Loop& loop, QueuePairResources resources, VerbsOptions options, QueueEvents& events);
    ~DeviceQueues() override { stop(); }

    const Limits& limits() const noexcept override { return limits_; }
    api::QueuePairState state() const override;

    api::Endpoint endpoint() const override;
    void connect(const api::Endpoint& peer) override;
    Terms terms() const noexcept override { return terms_; }
    void connect(const Rendezvous& rendezvous) override;

    bool can_post() const noexcept override { return send_queue_.room() > 0; }
    void post(const Order& order, std::span<const Part> parts) override;
    void post_receive(Part part) override;
    Key expose(Part part, Access access) override;

    void drain() override;
    void stop() noexcept override;

private:
    void connect_along(const ibv_qp_attr& path);
    void add_atomic(const Order& order) noexcept;
    void add_copy(const Order& order, std::span<const Part> parts);
    void flush() noexcept;

    void on_completion(const ibv_wc& completion) override;
    void fail_soon(const Error& error);
    void fail();

    Loop& loop_;
    VerbsOptions options_;
    QueueEvents& events_;
    Device& device_;
    std::shared_ptr<CompletionQueue> completions_;
    std::shared_ptr<Monitor> monitor_;
    Slots words_;
    QueuePair queue_pair_;
    SendQueue send_queue_;
    KeyRing keys_;
    Limits limits_;
    Terms terms_;
    Alarm alarm_;
    Job flush_job_;
    Job failure_job_;
    std::optional<Error> failure_;
    std::size_t atomics_pending_ = 0;
    bool stopped_ = false;
};

}  // namespace belay::detail::verbs
