// What the scenarios share.
#pragma once

#include <belay/belay.hpp>

#include "../api/check.hpp"

#include <algorithm>

namespace peer {

using namespace belay;
using namespace std::chrono_literals;

/// One end of a scenario's connection.
struct End {
    Worker& worker;
    Connection connection;
    Path path;  ///< Of the leases that this end makes or asks for.

    LeaseOptions terms(Access access = Access::read_write) const { return {.access = access, .path = path}; }

    /// Bytes that count up, each repeated `run` times. Long runs keep a transcript short.
    Buffer pattern(std::size_t size, std::size_t run = 1) const {
        const Buffer buffer = worker.allocate(size);
        std::byte* const bytes = buffer.mutable_bytes().data();
        for (std::size_t offset = 0; offset < size; ++offset)
            bytes[offset] = std::byte((offset / run % 251) + 1);
        return buffer;
    }

    Task<> expect(std::string_view text) {
        const Message message = co_await connection.receive();
        CHECK(message.text() == text);
    }

    Task<> send_token(const Lease& lease) {
        CHECK(path == Path::automatic || lease.native() == (path == Path::native));
        const Token token = lease.token();
        co_await connection.send(std::as_bytes(std::span(&token, 1)));
    }

    Task<Token> receive_token() {
        const Message message = co_await connection.receive();
        co_return message.load<Token>();
    }

    Task<RemoteRegion> open_next() {
        const Token token = co_await receive_token();
        co_return co_await connection.open(token);
    }
};

template <class T>
Task<> expect_failure(Operation<T> operation, Errc code) {
    const Result<T> result = co_await operation.result();
    CHECK(!result && result.error().code() == code);
}

/// After both roles have returned, the client closes the connection.
struct Scenario {
    std::string_view name;
    Task<> (*client)(End&);
    Task<> (*server)(End&);
    void (*configure)(Options&) = [](Options&) {};
};

extern const Scenario nothing, messages, leases, pages, atomics, offers, credit, calls,
    stream;                              // in lockstep.cpp
extern const Scenario bulk, unattended;  // in bulk.cpp

}  // namespace peer
