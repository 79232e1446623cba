#pragma once

#include "buffer.hpp"
#include "errors.hpp"
#include "home.hpp"

#include <belay/first_of.hpp>

namespace belay::python {

/// An Operation of any type.
class Pending {
public:
    virtual ~Pending() = default;

    virtual bool ready() = 0;
    /// Whether take() would give a value. After this, dropping it gives nothing back.
    virtual bool succeeded() = 0;
    /// Has the home signal `key` once it is ready. Returns false instead if it is ready now.
    virtual bool watch(Home::Key key) = 0;
    virtual nb::object take() = 0;
    virtual void cancel() = 0;
    virtual void timeout(Duration limit) = 0;
    virtual void detach() = 0;
    /// Cancels it, and gives back whatever it had received. Any thread may call this.
    virtual void drop() noexcept = 0;
};

using Started = std::unique_ptr<Pending>;

/// Turns the value of an operation into Python's. Other types have specialisations beside their bindings.
template <class T>
struct ToPython {
    static nb::object from(const std::shared_ptr<Home>& home, T handle) {
        return nb::cast(Owned<T>(home, std::move(handle)));
    }
};
template <std::integral T>
struct ToPython<T> {
    static nb::object from(const std::shared_ptr<Home>& /*home*/, T number) { return nb::int_(number); }
};
template <>
struct ToPython<Message> {
    static nb::object from(const std::shared_ptr<Home>& /*home*/, Message message) {
        return nb::cast(Received(std::move(message)));
    }
};
template <class T>
struct ToPython<std::vector<T>> {
    static nb::object from(const std::shared_ptr<Home>& home, std::vector<T> values) {
        nb::list list;
        for (T& value : values) list.append(ToPython<T>::from(home, std::move(value)));
        return list;
    }
};

template <class T>
class PendingOf final : public Pending {
public:
    PendingOf(std::shared_ptr<Home> home, Operation<T> operation)
        : state_(std::move(home), {std::move(operation), {}, {}}) {}

    bool ready() override { return state_.look().operation.ready(); }
    bool succeeded() override { return result().has_value(); }
    bool watch(Home::Key key) override {
        if (untaken().ready()) return false;
        Worker& worker = state_.home()->worker();
        State& state = state_.look();
        if (state.watcher && !state.watcher.ready())
            throw std::runtime_error("the operation is awaited already");
        state.watcher = worker.spawn(signal_when_ready(state.operation, *state_.home(), key));
        return true;
    }
    nb::object take() override {
        Result<T> taken = std::move(result());
        state_.look().result.reset();
        if (!taken) raise(taken.error());
        if constexpr (std::is_void_v<T>) {
            return nb::none();
        } else {
            return ToPython<T>::from(state_.home(), std::move(*taken));
        }
    }
    void cancel() override { state_.look().operation.cancel(); }
    void timeout(Duration limit) override {
        Operation<T>& operation = untaken();
        operation = std::move(operation).timeout(limit);
    }
    void detach() override { std::move(untaken()).detach(); }
    void drop() noexcept override { state_.drop(); }

private:
    struct State {
        Operation<T> operation;
        Operation<void> watcher;
        std::optional<Result<T>> result;
    };

    // The result stays in the operation, so that a cancel can still give a message back.
    static Task<> signal_when_ready(Operation<T>& operation, Home& home, Home::Key key) {
        co_await first_of(operation);
        home.signal(key);
    }

    Operation<T>& untaken() {
        Operation<T>& operation = state_.look().operation;
        if (!operation) throw std::runtime_error("the operation was already awaited, cancelled or detached");
        return operation;
    }

    Result<T>& result() {
        std::optional<Result<T>>& kept = state_.look().result;
        if (kept) return *kept;
        if (!untaken().ready()) throw std::runtime_error("the operation is not ready");
        return kept.emplace(std::move(untaken()).take());
    }

    Owned<State> state_;
};

template <class T>
Started started(std::shared_ptr<Home> home, Operation<T> operation) {
    return std::make_unique<PendingOf<T>>(std::move(home), std::move(operation));
}

/// Has `submit` start an operation on the handle. `bytes` is how much it may copy before it returns.
template <class T, class Submit>
Started start(Owned<T>& owner, std::size_t bytes, Submit submit) {
    T& handle = owner.use();
    return started(owner.home(), owner.home()->moving(bytes, [&] { return submit(handle); }));
}
template <class T, class Submit>
Started start(Owned<T>& owner, Submit submit) {
    return start(owner, 0, std::move(submit));
}

}  // namespace belay::python
