#pragma once

#include "drivers/verbs/device.hpp"
#include "runtime/loop.hpp"

#include <array>
#include <unordered_map>

namespace belay::detail::verbs {

class CompletionSink {
public:
    virtual void on_completion(const ibv_wc& completion) = 0;

protected:
    ~CompletionSink() = default;
};

/// A completion queue that many connections share, and its event channel.
/// The upper half of a work request's id names its connection; the lower half is the connection's own.
class CompletionQueue final : Poller, Pinned {
public:
    CompletionQueue(Loop& loop, std::shared_ptr<Device> device, std::size_t capacity);

    const Device& device() const noexcept { return *device_; }
    ibv_cq* get() const noexcept { return queue_.get(); }
    std::size_t capacity() const noexcept { return capacity_; }
    bool has_room(std::size_t entries) const noexcept { return reserved_ + entries <= capacity_; }

    /// Sets `entries` aside, and returns the upper half of the ids. That is never used again, so what a
    /// destroyed queue pair left in the queue goes nowhere.
    std::uint64_t join(CompletionSink& sink, std::size_t entries);
    void leave(std::uint64_t id, std::size_t entries) noexcept;

    /// Completions are about to come.
    void wake() noexcept { loop_.wake(*this); }
    /// Delivers all that is in the queue now.
    void drain();

private:
    std::size_t poll() override;
    bool arm() override;
    void fetch() noexcept;
    void look_up(std::uint32_t number) noexcept;
    void on_event() noexcept;

    Loop& loop_;
    std::shared_ptr<Device> device_;
    std::size_t capacity_;
    std::size_t reserved_ = 0;
    CompletionChannel channel_;
    Cq queue_;
    Watch watch_;
    std::unordered_map<std::uint32_t, CompletionSink*> sinks_;
    std::pair<std::uint32_t, CompletionSink*> recent_{};
    std::uint32_t last_sink_ = 0;
    std::array<ibv_wc, 32> batch_{};
    std::size_t fetched_ = 0;
};

}  // namespace belay::detail::verbs
