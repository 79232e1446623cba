#pragma once

#include <belay/connection.hpp>
#include <belay/task.hpp>

#include "connection/session.hpp"

namespace belay::detail::rpc {

/// Reads all of a payload that the peer lent, into memory from the pool.
inline Task<Result<Message>> pull(Connection connection, RemoteRegion region) {
    Buffer contents;
    try {
        contents = Session::of(connection)->host().pool().allocate(region.size(), Pool::Fill::anything);
    } catch (const Exception& exception) {
        co_return exception.error();
    }
    const Result<void> read = co_await connection.read(contents, std::move(region)).result();
    if (!read) co_return read.error();
    co_return Internals::make<Message>(std::move(contents), Tag{});
}

}  // namespace belay::detail::rpc
