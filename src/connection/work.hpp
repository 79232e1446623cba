#pragma once

#include <belay/operation.hpp>

#include <cstdint>

namespace belay::detail {

class Session;
struct InLane;

/// Something that a connection has to send. It is the part of an operation that goes on after a cancel:
/// once started, it keeps its memory until the transport is done with it.
class Work : public ListNode<Work>, public ListNode<InLane> {
public:
    bool started() const noexcept { return started_; }
    /// From here on it may have an effect.
    void start() noexcept { started_ = true; }
    bool cancelled() const noexcept { return operation_.ready(); }
    bool detached() const noexcept { return detached_; }
    void leave_lane() noexcept { ListNode<InLane>::unlink(); }

    // Either ends the work, and may destroy it.

    template <class T = void, class... Value>
    void succeed(Value&&... value) {
        const Ref<OperationState> alive(&operation_);
        retire();
        static_cast<Outcome<T>&>(operation_).succeed(std::forward<Value>(value)...);
    }
    void fail(const Error& error) noexcept { fail(error, started_ ? Effect::unknown : Effect::none); }
    void fail(const Error& error, Effect effect) noexcept;

    /// Whether flush() waits for it.
    virtual bool moves_data() const noexcept { return false; }
    /// Whether a device may be touching its memory, whatever the peer does.
    virtual bool with_device() const noexcept { return false; }
    virtual std::size_t bytes_held() const noexcept { return 0; }

protected:
    Work(Session& session, OperationState& operation) noexcept;
    ~Work();

    void cancel(Errc why) noexcept;
    void detach() noexcept;

    /// Makes its memory busy.
    virtual void abandon() noexcept {}
    /// Gives up its memory and whatever else it holds.
    virtual void let_go() noexcept {}

    Session& session() const noexcept { return *session_; }

private:
    friend class Workload;

    void end_with(const Error& error, Effect effect) noexcept;
    void retire() noexcept;

    Ref<Session> session_;
    OperationState& operation_;
    std::uint64_t sequence_ = 0;
    bool started_ = false;
    bool detached_ = false;
};

/// Work in the order it is to be sent.
template <class Kind>
class Lane {
public:
    bool empty() const noexcept { return list_.empty(); }
    Kind& front() const noexcept { return static_cast<Kind&>(list_.front()); }
    void push_back(Kind& work) noexcept { list_.push_back(work); }
    /// `visit` may end the work that it is given.
    template <class Visit>
    void for_each(Visit visit) {
        for (Work& work : list_) visit(static_cast<Kind&>(work));
    }

private:
    List<Work, InLane> list_;
};

/// Joins a kind of Work to the slot of an Operation<T>.
template <class T, class Kind>
class WorkOperation : public Outcome<T>, public Kind {
public:
    template <class... Arguments>
    WorkOperation(Scheduler& scheduler, Session& session, Arguments&&... arguments)
        : Outcome<T>(&scheduler), Kind(session, *this, std::forward<Arguments>(arguments)...) {}

private:
    void on_cancel(Errc why) noexcept override { Kind::cancel(why); }
    void on_detach() noexcept override {
        if (!this->ready()) Kind::detach();
    }
    bool uses_connection() const noexcept override { return true; }
};

/// All the unfinished work of a connection.
class Workload {
public:
    void add(Work& work) noexcept;
    std::size_t size() const noexcept { return size_; }

    Operation<void> flush(Scheduler& scheduler);
    /// Fails everything but what a device has, and every flush.
    void fail_all(const Error& error) noexcept;

    /// Whether fail_all() would lose data with nobody to be told.
    bool any_detached() noexcept;
    std::size_t count_pending() noexcept;
    std::size_t count_abandoned() noexcept;
    std::size_t bytes_held() noexcept;

private:
    friend class Work;
    struct Flush;

    void remove(Work& work) noexcept;

    List<Work> data_;
    List<Work> others_;
    List<Flush> flushes_;
    std::uint64_t next_sequence_ = 0;
    std::size_t size_ = 0;
};

}  // namespace belay::detail
