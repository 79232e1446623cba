#pragma once

#include "interop/ucx/progress.hpp"
#include "memory/claim.hpp"
#include "runtime/signal.hpp"

#include <list>

namespace belay::detail::ucx {

class WorkList;

/// A send, put, get, atomic or flush, with all that UCX may touch until it completes.
class Work : public Request, public ListNode<Work> {
public:
    /// Claims `buffers`, and lists them in `segments`. Throws if one cannot be used.
    void hold(std::span<const Buffer> buffers, bool writes);

    RecycledVector<iovec> segments;
    RecycledVector<std::byte> header;
    AtomicWords words;
    Ref<RefCounted> key;

protected:
    Work(WorkList& list, OperationState& operation) noexcept : list_(list), operation_(operation) {}
    ~Work() = default;

    virtual void succeed_now() noexcept = 0;
    void abandon() noexcept;

private:
    friend class WorkList;
    void on_complete(const Error* error) noexcept override;

    WorkList& list_;
    OperationState& operation_;
    bool is_flush_ = false;
    std::uint64_t confirms_ = 0;  // A flush that succeeds confirms this many of its list's transfers.
    std::list<Claim, RecyclingAllocator<Claim>> claims_;
};

/// The work that UCX has from an endpoint, or from a context.
class WorkList : Immovable {
public:
    enum class Kind : std::uint8_t { transfer, flush };

    /// Unfinished work keeps `owner`, of which this is a part, alive.
    WorkList(Progress& progress, RefCounted& owner) noexcept : progress_(progress), owner_(owner) {}

    /// `post(work)` fills the work in, and gives it to UCX. It may throw only if UCX has not got it.
    template <class T = void, class Post>
    Operation<T> submit(Kind kind, Post post) {
        auto work = make_ref<WorkOperation<T>>(*this);
        add(*work, kind);
        try {
            post(static_cast<Work&>(*work));
        } catch (...) {
            withdraw(*work);
            throw;
        }
        return submitted(std::move(work));
    }

    bool empty() const noexcept { return count_ == 0; }
    /// Succeeds once nothing is unfinished.
    Operation<void> idle();
    /// Whether a flush has succeeded since the last transfer was over.
    bool confirmed() const noexcept { return confirmed_ == transfers_; }
    /// Fails the operations. Their work stays unfinished, and its memory busy, until UCX completes it.
    void fail_all(const Error& error) noexcept;

private:
    friend class Work;

    template <class T>
    class WorkOperation final : public Outcome<T>, public Work {
    public:
        explicit WorkOperation(WorkList& list) noexcept
            : Outcome<T>(&list.progress_.engine()), Work(list, *this) {}

    private:
        void succeed_now() noexcept override {
            if constexpr (std::is_void_v<T>) {
                this->succeed();
            } else {
                this->succeed(words.result);
            }
        }
        void on_cancel(Errc why) noexcept override {
            abandon();
            this->fail(Error(why, Effect::unknown));
        }
        void on_detach() noexcept override { abandon(); }
        bool uses_connection() const noexcept override { return true; }
    };

    void add(Work& work, Kind kind);
    void withdraw(Work& work) noexcept;
    void remove(Work& work) noexcept;

    Progress& progress_;
    RefCounted& owner_;
    List<Work> unfinished_;
    std::size_t count_ = 0;
    std::size_t unfinished_transfers_ = 0;
    std::uint64_t transfers_ = 0;
    std::uint64_t confirmed_ = 0;
    Signal<void> idle_;
};

}  // namespace belay::detail::ucx
