#pragma once

#include "handshake/engine.hpp"
#include "interop/ucx/ucp.hpp"
#include "runtime/backoff.hpp"

namespace belay::detail::ucx {

/// Something that UCX has been given, and whose memory it may touch until on_complete().
class Request : public Completion, public ListNode<Request> {
public:
    /// Whether UCX would abort the process if its worker were destroyed now.
    virtual bool pins_worker() const noexcept { return false; }
    /// The UCP worker is leaked, so this will never complete.
    virtual void on_leaked() noexcept {}

protected:
    ~Request() = default;
};

/// Something of UCX's that must be given back before the UCP worker is destroyed.
class Resource : public ListNode<Resource> {
public:
    /// Gives it back, and unlinks this.
    virtual void give_back() noexcept = 0;

protected:
    ~Resource() = default;
};

/// Drives a UCP worker from the loop, and knows what is outstanding on it. It is the base of a context's
/// state, and all that the parts of a context know of it.
class Progress : public RefCounted, Poller {
public:
    Engine& engine() const noexcept { return *engine_; }
    bool stopped() const noexcept { return !ucp_; }
    /// Must not be called once it has stopped. Any call may give UCX work, so this has the loop poll it.
    Ucp& ucp() noexcept {
        engine_->wake(*this);
        return *ucp_;
    }

    /// If UCX never completes `request`, stop() does. Its on_complete() must unlink it.
    void track(Request& request) noexcept { requests_.push_back(request); }
    void track(Resource& resource) noexcept { resources_.push_back(resource); }

    static Error closed_error() { return {Errc::closed, "the UCX context was closed"}; }

    /// The data of this many messages is on its way. UCX does not say from which endpoints.
    std::size_t messages_arriving = 0;

protected:
    Progress(Engine& engine, const UcxOptions& options, WorkerEvents& events);
    ~Progress() override = default;

    /// Destroys the UCP worker, which fences all memory. Returns false if it has had to leak it instead, with
    /// all that it holds. Must not be called from one of UCX's callbacks.
    [[nodiscard]] bool stop() noexcept;
    virtual void on_tagged_message(const ProbedMessage& message) = 0;

private:
    std::size_t poll() override;
    bool arm() override;
    void leak() noexcept;

    Ref<Engine> engine_;
    std::unique_ptr<Ucp> ucp_;
    List<Request> requests_;
    List<Resource> resources_;
    Watch watch_;
    Backoff backoff_;
    Timer recheck_{[this] { engine_->wake(*this); }};
};

}  // namespace belay::detail::ucx
