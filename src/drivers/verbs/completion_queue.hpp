#pragma once

#include "base/rare.hpp"
#include "drivers/verbs/device.hpp"
#include "runtime/loop.hpp"

#include <array>
#include <deque>
#include <unordered_map>

namespace belay::detail::verbs {

class CompletionSink {
public:
    virtual void on_completion(const ibv_wc& completion) = 0;

protected:
    ~CompletionSink() = default;
};

/// A completion queue that many connections share, and its event channel.
class CompletionQueue final : Poller, Immovable {
public:
    CompletionQueue(Loop& loop, std::shared_ptr<Device> device, std::size_t capacity);

    const Device& device() const noexcept { return *device_; }
    ibv_cq* get() const noexcept { return queue_.get(); }
    std::size_t capacity() const noexcept { return capacity_; }
    bool has_room(std::size_t entries) const noexcept { return reserved_ + entries <= capacity_; }

    /// Sets `entries` aside, and returns the sink's id. That is never used again, so the completions that a
    /// destroyed queue pair left in the queue go nowhere.
    std::uint32_t join(CompletionSink& sink, std::size_t entries);
    void leave(std::uint32_t id, std::size_t entries) noexcept;

    /// A work request's id has its sink's id below, with the top bit set for a receive, and a number above.
    static std::uint64_t work_request_id(std::uint32_t sink, std::uint32_t sequence) noexcept {
        return (std::uint64_t{sequence} << 32) | sink;
    }
    static constexpr std::uint32_t receive_bit = std::uint32_t{1} << 31;
    static bool is_receive(const ibv_wc& completion) noexcept {
        return (completion.wr_id & receive_bit) != 0;
    }
    static std::uint32_t sequence_of(const ibv_wc& completion) noexcept {
        return static_cast<std::uint32_t>(completion.wr_id >> 32);
    }

    /// Completions are about to come.
    void wake() noexcept { loop_.wake(*this); }
    /// Delivers all that is in the queue now.
    void drain();
    /// Takes all that is in the queue now, and delivers it later. Destroying a queue pair may otherwise
    /// remove its completions.
    void set_aside();

private:
    std::size_t poll() override;
    bool arm() override;
    static std::uint32_t sink_of(const ibv_wc& completion) noexcept {
        return static_cast<std::uint32_t>(completion.wr_id) & ~receive_bit;
    }
    [[gnu::noinline]] std::size_t deliver(int count);
    BELAY_RARE int take_set_aside() noexcept;
    [[gnu::noinline]] bool look_up(std::uint32_t id) noexcept;
    void on_event() noexcept;

    Loop& loop_;
    std::shared_ptr<Device> device_;
    std::size_t capacity_;
    std::size_t reserved_ = 0;
    CompletionChannel channel_;
    Cq queue_;
    Watch watch_{[this](std::uint32_t) { on_event(); }};
    std::unordered_map<std::uint32_t, CompletionSink*> sinks_;
    std::pair<std::uint32_t, CompletionSink*> recent_{}, previous_{};  // No sink has the id zero.
    std::uint32_t last_sink_ = 0;
    std::array<ibv_wc, 32> batch_{};
    std::deque<ibv_wc> set_aside_;
    bool has_set_aside_ = false;
    std::size_t delivered_by_arm_ = 0;  // A later poll() reports this work.
};

}  // namespace belay::detail::verbs
