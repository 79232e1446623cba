#pragma once

#include "support/fixture.hpp"
#include "support/setting.hpp"

#include <cstddef>
#include <cstdint>

namespace belay::test {

/// Fills memory that nobody may touch any more. No pattern has this byte, because it is even.
inline constexpr std::uint8_t canary = 0xca;

/// For tests in which `client` is connected to a child process.
class Faults : public Conformance {
protected:
    /// The child takes it with borrow().
    Lease lend_to_child(const Buffer& memory, LeaseOptions options = {});
    void until_stopped(const Process& child, Where where = Where::current());
};

// For the child, which runs its own worker.

RemoteRegion borrow(Worker& worker, Connection& connection);
void serve_connection(Worker& worker, Connection& connection);
/// Returns when the parent resumes this process, whose worker has then seen nothing of the meantime.
void stop_self();

/// As Worker::run, but returns a failure instead of throwing it.
template <class T>
Result<T> result_of(Worker& worker, Operation<T> operation) {
    const auto await = [](Operation<T> awaited) -> Task<Result<T>> { co_return co_await awaited.result(); };
    return worker.run(await(std::move(operation).timeout(patience)));
}

}  // namespace belay::test
