#include "arguments.hpp"
#include "desk.hpp"
#include "pending.hpp"
#include "stats.hpp"

#include <numeric>

namespace belay::python {

template <>
inline constexpr auto names_of<LeaseEnd> =
    std::to_array<std::string_view>({"released", "revoked", "expired", "disconnected"});
template <>
inline constexpr auto names_of<Connection::State> =
    std::to_array<std::string_view>({"open", "closing", "ended"});

template <>
struct ToPython<LeaseEnd> {
    static nb::object from(const std::shared_ptr<Home>& /*home*/, LeaseEnd end) {
        return nb::cast(name_of(end));
    }
};
template <>
struct ToPython<Error> {
    static nb::object from(const std::shared_ptr<Home>& /*home*/, const Error& error) {
        return exception_for(error);
    }
};
template <>
struct ToPython<Buffer> {
    static nb::object from(const std::shared_ptr<Home>& /*home*/, Buffer buffer) {
        return nb::cast(Memory(std::move(buffer)));
    }
};

namespace {

using Peer = Owned<Connection>;
using Region = Owned<RemoteRegion>;

// Passing a handle on copies it, which only its own worker's thread may do.
RemoteRegion region_for(Peer& peer, Region& region) {
    if (region.home() != peer.home()) raise_value_error("the RemoteRegion belongs to another connection");
    if (!region.use()) raise_value_error("the RemoteRegion has been released");
    return region.use();
}

std::vector<Buffer> buffers_of(const std::vector<Memory>& list) {
    std::vector<Buffer> buffers;
    buffers.reserve(list.size());
    for (const Memory& memory : list) buffers.push_back(memory.buffer);
    return buffers;
}

std::optional<TagFilter> filter_of(Maybe tag, Maybe mask) {
    if (!tag && mask) raise_value_error("a mask needs a tag");
    if (!tag) return std::nullopt;
    TagFilter filter{natural<std::uint64_t>(*tag, "tag")};
    if (mask) filter.mask = natural<std::uint64_t>(*mask, "mask");
    return filter;
}

WriteOptions write_options(Maybe notify) {
    return notify ? WriteOptions{natural<std::uint32_t>(*notify, "notify")} : WriteOptions{};
}

// ---- Messages

Started send_copy(Peer& peer, const nb::bytes& message, nb::handle number) {
    const Tag tag{natural<std::uint64_t>(number, "tag")};
    return start(peer, message.size(), [&](Connection& to) { return to.send(bytes_of(message), tag); });
}

Started send_parts(Peer& peer, const std::vector<Memory>& parts, nb::handle number) {
    const Tag tag{natural<std::uint64_t>(number, "tag")};
    const std::vector<Buffer> buffers = buffers_of(parts);
    const std::size_t size = std::transform_reduce(buffers.begin(), buffers.end(), std::size_t{0},
                                                   std::plus(), std::mem_fn(&Buffer::size));
    return start(peer, size, [&](Connection& to) { return to.send(buffers, tag); });
}

Started receive(Peer& peer, Maybe tag, Maybe mask) {
    const std::optional<TagFilter> filter = filter_of(tag, mask);
    return start(peer, [&](Connection& from) { return filter ? from.receive(*filter) : from.receive(); });
}

Started receive_into(Peer& peer, const Memory& destination, Maybe tag, Maybe mask) {
    const std::optional<TagFilter> filter = filter_of(tag, mask);
    const Buffer& into = destination.buffer;
    return start(peer, into.size(), [&](Connection& from) {
        return filter ? from.receive_into(into, *filter) : from.receive_into(into);
    });
}

Started receive_batch(Peer& peer, nb::handle count, Maybe tag, Maybe mask) {
    const std::size_t most = natural(count, "most");
    const std::optional<TagFilter> filter = filter_of(tag, mask);
    return start(peer, [&](Connection& from) {
        return filter ? from.receive_batch(most, *filter) : from.receive_batch(most);
    });
}

std::optional<Received> try_receive(Peer& peer) {
    std::optional<Message> message = peer.use().try_receive();
    return message ? std::optional<Received>(std::move(*message)) : std::nullopt;
}

// ---- One-sided operations

Started write(Peer& peer, const Memory& local, Region& region, Maybe list, Maybe notify) {
    const WriteOptions options = write_options(notify);
    const std::vector<Segment> segments = list ? rows<Segment>(*list, "segments") : std::vector<Segment>();
    const RemoteRegion remote = region_for(peer, region);
    return start(peer, local.buffer.size(), [&](Connection& to) {
        return list ? to.write_segments(local.buffer, remote, segments, options)
                    : to.write(local.buffer, remote, options);
    });
}

Started read(Peer& peer, const Memory& local, Region& region, Maybe list) {
    const std::vector<Segment> segments = list ? rows<Segment>(*list, "segments") : std::vector<Segment>();
    const RemoteRegion remote = region_for(peer, region);
    return start(peer, local.buffer.size(), [&](Connection& from) {
        return list ? from.read_segments(local.buffer, remote, segments) : from.read(local.buffer, remote);
    });
}

Started fetch_add(Peer& peer, Region& word, nb::handle number) {
    const auto addend = natural<std::uint64_t>(number, "addend");
    const RemoteRegion remote = region_for(peer, word);
    return start(peer, [&](Connection& at) { return at.fetch_add(remote, addend); });
}

Started compare_exchange(Peer& peer, Region& word, nb::handle old_value, nb::handle new_value) {
    const auto expected = natural<std::uint64_t>(old_value, "expected");
    const auto desired = natural<std::uint64_t>(new_value, "desired");
    const RemoteRegion remote = region_for(peer, word);
    return start(peer, [&](Connection& at) { return at.compare_exchange(remote, expected, desired); });
}

// ---- Lending. Its sizes count as bytes moved, since a device may have to register them.

Started lend(Peer& peer, const Memory& memory, Maybe list, const nb::tuple& terms) {
    const LeaseOptions options = lease_options(terms);
    const std::vector pages =
        list ? rows<Range>(*list, "pages") : std::vector{Range{0, memory.buffer.size()}};
    return start(peer, memory.buffer.size(),
                 [&](Connection& to) { return to.lend_pages(memory.buffer, pages, options); });
}

Started lend_buffers(Peer& peer, const std::vector<Memory>& list, const nb::tuple& terms) {
    const LeaseOptions options = lease_options(terms);
    const std::vector<Buffer> buffers = buffers_of(list);
    return start(peer, bytes_worth_releasing_the_gil,
                 [&](Connection& to) { return to.lend_buffers(buffers, options); });
}

Started offer(Peer& peer, const Memory& memory, const nb::tuple& terms) {
    const LeaseOptions options = lease_options(terms);
    return start(peer, memory.buffer.size(),
                 [&](Connection& to) { return to.offer(memory.buffer, options); });
}

Started open(Peer& peer, const nb::bytes& bytes) {
    Token token{};
    if (bytes.size() != token.bytes.size())
        raise_value_error("a token has {} bytes, not {}", token.bytes.size(), bytes.size());
    std::ranges::copy(bytes_of(bytes), token.bytes.begin());
    return start(peer, [&](Connection& from) { return from.open(token); });
}

Started request_region(Peer& peer, nb::handle bytes, const nb::tuple& terms) {
    const std::size_t size = natural(bytes, "size");
    const LeaseOptions options = lease_options(terms);
    return start(peer, [&](Connection& from) { return from.request_region(size, options); });
}

Started hand_back(Peer& peer, Region& region) {
    const RemoteRegion remote = region_for(peer, region);
    return start(peer, [&](Connection& to) { return to.hand_back(remote); });
}

// ---- The rest

template <class Handle, auto call>
Started plain(Owned<Handle>& owner) {
    return start(owner, std::mem_fn(call));
}

nb::tuple info_of(Peer& peer) {
    const ConnectionInfo info = peer.look().info();
    return nb::make_tuple(info.transport, info.peer, nb::tuple(nb::cast(info.devices)), str_of(info.reason),
                          nb::bytes(info.greeting.data(), info.greeting.size()), name_of(info.fence));
}

Task<Result<void>> ask_screen(std::shared_ptr<Desk> desk, Applicant applicant) {
    const Desk::Answer answer = co_await Desk::ask(std::move(desk), std::move(applicant));
    if (!answer) co_return answer.error();
    co_return {};
}

void screen(Owned<Listener>& listener, OwnedDesk& owned) {
    const std::shared_ptr<Desk> desk = desk_in(*listener.home(), owned);
    listener.use().screen([desk](const Applicant& applicant) { return ask_screen(desk, applicant); });
}

Region slice_region(Region& region, nb::handle offset, nb::handle size) {
    const std::size_t first = natural(offset, "offset"), bytes = natural(size, "size");
    if (!region.use()) raise_value_error("the RemoteRegion has been released");
    return {region.home(), region.use().slice(first, bytes)};
}

template <class Handle>
void release(Owned<Handle>& owner) {
    if (!owner.home()->inherited()) owner.home()->check_access();
    owner.drop();
}

}  // namespace

void bind_connections(nb::module_& module) {
    nb::class_<Peer>(module, "Connection", nb::is_final())
        .def("send_copy", send_copy)
        .def("send", send_parts)
        .def("receive", receive)
        .def("receive_into", receive_into)
        .def("receive_batch", receive_batch)
        .def("try_receive", try_receive)
        .def("write", write)
        .def("read", read)
        .def("fetch_add", fetch_add)
        .def("compare_exchange", compare_exchange)
        .def("flush", plain<Connection, &Connection::flush>)
        .def("lend", lend)
        .def("lend_buffers", lend_buffers)
        .def("open", open)
        .def("offer", offer)
        .def("receive_region", plain<Connection, &Connection::receive_region>)
        .def("request_region", request_region)
        .def("hand_back", hand_back)
        .def("receive_buffer", plain<Connection, &Connection::receive_buffer>)
        .def("notification", plain<Connection, &Connection::notification>)
        .def("close", plain<Connection, &Connection::close>)
        .def("ended", plain<Connection, &Connection::ended>)
        .def("abort",
             [](Peer& peer) {
                 peer.look().abort();
                 sweep();
             })
        .def("state", [](Peer& peer) { return name_of(peer.look().state()); })
        .def("info", info_of)
        .def("identity", [](Peer& peer) { return reinterpret_cast<std::uintptr_t>(&peer.look().info()); })
        .def("counters", [](Peer& peer) { return dict_of(peer.look().counters()); })
        .def("rails",
             [](Peer& peer) {
                 nb::list rails;
                 for (const RailStats& rail : peer.use().rails()) rails.append(dict_of(rail));
                 return rails;
             })
        .def("stats", [](Peer& peer) { return dict_of(peer.use().stats()); });

    nb::class_<Owned<Listener>>(module, "Listener", nb::is_final())
        .def("accept", plain<Listener, &Listener::accept>)
        .def("screen", screen)
        .def("address", [](Owned<Listener>& listener) { return listener.use().address(); })
        .def("release", release<Listener>);

    nb::class_<Owned<Lease>>(module, "Lease", nb::is_final())
        .def("token",
             [](Owned<Lease>& lease) {
                 const Token token = lease.look().token();
                 return nb::bytes(token.bytes.data(), token.bytes.size());
             })
        .def("native", [](Owned<Lease>& lease) { return lease.look().native(); })
        .def("fence", [](Owned<Lease>& lease) { return name_of(lease.look().fence()); })
        .def("renew",
             [](Owned<Lease>& lease, Maybe seconds) {
                 const Duration lifetime = duration(seconds, "lifetime");
                 return lease.use().renew(lifetime);
             })
        .def("notification", plain<Lease, &Lease::notification>)
        .def("revoke", plain<Lease, &Lease::revoke>)
        .def("ended", plain<Lease, &Lease::ended>);

    nb::class_<Region>(module, "RemoteRegion", nb::is_final())
        .def("size", [](Region& region) { return region.look().size(); })
        .def("access", [](Region& region) { return name_of(region.look().access()); })
        .def("slice", slice_region)
        .def("release", release<RemoteRegion>);
}

}  // namespace belay::python
