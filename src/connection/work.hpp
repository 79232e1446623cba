#pragma once

#include <belay/operation.hpp>
#include <belay/stats.hpp>

#include <cstdint>

namespace belay::detail {

class Context;
struct InWorkQueue;

/// Something that a connection has to send. It is the part of an operation that goes on after a cancel:
/// once started, it keeps its memory until the transport is done with it.
class Work : public ListNode<Work>, public ListNode<InWorkQueue> {
public:
    bool started() const noexcept { return started_; }
    /// From here on, the work may have an effect.
    void start() noexcept { started_ = true; }
    bool cancelled() const noexcept { return operation_.ready(); }
    bool detached() const noexcept { return detached_; }
    void leave_queue() noexcept { ListNode<InWorkQueue>::unlink(); }

    // Each of these ends the work, and may destroy it.

    template <class T = void, class... Value>
    void succeed(Value&&... value) {
        const Ref<OperationState> alive(&operation_);
        retire();
        static_cast<Outcome<T>&>(operation_).succeed(std::forward<Value>(value)...);
    }
    void fail(const Error& error) noexcept { fail(error, started_ ? Effect::unknown : Effect::none); }
    void fail(const Error& error, Effect effect) noexcept;

    /// Nothing more can be sent or heard. Returns whether that makes the work fail, now or later.
    virtual bool interrupt(const Error& error) noexcept {
        fail(error);
        return true;
    }

    /// Whether flush() waits for the work.
    virtual bool moves_data() const noexcept { return false; }
    virtual std::size_t bytes_held() const noexcept { return 0; }

protected:
    Work(Context& context, OperationState& operation) noexcept;
    ~Work();

    void cancel(Errc why) noexcept;
    void detach() noexcept;

    /// Makes the work's memory busy.
    virtual void abandon() noexcept {}
    /// Releases the work's memory, and whatever else it holds.
    virtual void let_go() noexcept {}

    Context& context() const noexcept { return *context_; }

private:
    friend class Workload;

    void end_with(const Error& error, Effect effect) noexcept;
    void retire() noexcept;

    Ref<Context> context_;
    OperationState& operation_;
    std::uint64_t sequence_ = 0;
    bool started_ = false;
    bool detached_ = false;
};

/// Work in the order in which it is to be sent.
template <class Kind>
class WorkQueue {
public:
    bool empty() const noexcept { return list_.empty(); }
    Kind& front() const noexcept { return static_cast<Kind&>(list_.front()); }
    /// Returns the work with so many ahead of it, or null if there is none.
    Kind* behind(std::size_t count) noexcept {
        for (Work& work : list_) {
            if (count-- == 0) return &static_cast<Kind&>(work);
        }
        return nullptr;
    }
    auto begin() noexcept { return list_.begin(); }
    auto end() noexcept { return list_.end(); }
    void push_back(Kind& work) noexcept { list_.push_back(work); }
    /// `work` must be in no queue.
    void push_front(Kind& work) noexcept { list_.push_front(work); }
    /// `visit` may end the work that it is given.
    template <class Visit>
    void for_each(Visit visit) {
        for (Work& work : list_) visit(static_cast<Kind&>(work));
    }

private:
    List<Work, InWorkQueue> list_;
};

/// Joins a kind of Work to the slot of an Operation<T>.
template <class T, class Kind>
class WorkOperation : public Outcome<T>, public Kind {
public:
    template <class... Arguments>
    WorkOperation(Scheduler& scheduler, Context& context, Arguments&&... arguments)
        : Outcome<T>(&scheduler), Kind(context, *this, std::forward<Arguments>(arguments)...) {}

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
    /// Direct operations have no Work, as a RailSet records them. They end in the order in which they began.
    void on_direct_begun() noexcept { ++size_; }
    /// Call finish_flushes() afterwards.
    void on_direct_ended() noexcept {
        --size_;
        ++directs_ended_;
    }
    std::size_t size() const noexcept { return size_; }

    Operation<void> flush(Scheduler& scheduler);
    bool has_flushes() const noexcept { return !flushes_.empty(); }
    void finish_flushes() noexcept;
    /// Fails every flush, and interrupts all work. Returns whether detached data was lost by that.
    bool interrupt_all(const Error& error) noexcept;
    /// Counts all but the direct operations.
    void add_to(ConnectionStats& stats) noexcept;

private:
    friend class Work;
    struct Flush;

    void remove(Work& work) noexcept;

    List<Work> data_;
    List<Work> others_;
    List<Flush> flushes_;
    std::uint64_t next_sequence_ = 0;
    std::size_t size_ = 0;
    std::size_t listed_ = 0;  // The rest of the size is direct operations.
    std::uint64_t directs_ended_ = 0;
};

}  // namespace belay::detail
