// The client listens on an abstract Unix socket with a random name. A server that can reach it is on the
// same host, and sends the segment over it. Neither leaves a name in any file system.
#include "transport/shm/shm_transport.hpp"

#include "base/failure.hpp"
#include "base/random.hpp"
#include "transport/shm/shm_link.hpp"
#include "transport/shm/shm_rail.hpp"

#include <sys/un.h>
#include <unistd.h>

namespace belay::detail {

namespace {

using shm::Channel;

/// A word in private memory, by which the peer finds out whether it can reach such memory.
struct Probe {
    std::uint64_t address, value;
};

struct Proposal {
    std::array<std::uint64_t, 2> name;
    Probe probe;
};

class UnixAddress {
public:
    explicit UnixAddress(const Proposal& proposal) {
        const std::string name = fmt::format("belay-{:016x}{:016x}", proposal.name[0], proposal.name[1]);
        address_.sun_family = AF_UNIX;
        name.copy(&address_.sun_path[1], name.size());
        size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
    }
    const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&address_); }

    socklen_t size;

private:
    sockaddr_un address_{};
};

Descriptor make_unix_socket() {
    Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!socket) system_failure(Errc::unsupported, "cannot make a Unix socket").raise();
    return socket;
}

std::shared_ptr<Channel> channel_over(Descriptor socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())
        raise(Errc::unsupported, "the two processes belong to different users");
    return std::make_shared<Channel>(std::move(socket), peer.pid);
}

class ShmSetup final : public LinkSetup {
public:
    explicit ShmSetup(Loop& loop) noexcept : loop_(loop) {}

    Blob propose() override {
        const Proposal proposal{random_value<decltype(Proposal::name)>(), probe()};
        const UnixAddress address(proposal);
        listener_ = make_unix_socket();
        if (bind(listener_.get(), address.get(), address.size) != 0 || listen(listener_.get(), 1) != 0)
            system_failure(Errc::unsupported, "cannot listen on a Unix socket").raise();
        return to_blob(proposal);
    }

    Blob answer(ConstBytes blob) override {
        const auto proposal = from_blob<Proposal>(blob);
        const UnixAddress address(proposal);
        Descriptor socket = make_unix_socket();
        if (connect(socket.get(), address.get(), address.size) != 0) {
            raise(Errc::unsupported,
                  "the two ends are on different hosts, or in different network namespaces");
        }
        channel_ = channel_over(std::move(socket));

        const Descriptor segment =
            make_memory_file("belay-rings", Channel::segment_size(loop_.options().shm.ring_size));
        if (!segment) system_failure(Errc::unsupported, "cannot make a shared segment").raise();
        channel_->attach(segment, true);
        try_to_reach(proposal.probe);
        if (!channel_->send({shm::Notice::segment}, &segment))
            system_failure(Errc::unsupported, "cannot pass the shared segment").raise();
        return to_blob(probe());
    }

    void complete(ConstBytes blob) override {
        Descriptor socket = accept_from(listener_);
        if (!socket) system_failure(Errc::unsupported, "the server did not reach our Unix socket").raise();
        listener_ = {};
        channel_ = channel_over(std::move(socket));

        Descriptor segment;
        if (!channel_->receive(segment) || !segment) {
            require_spare_descriptors(1, "cannot receive the shared segment");
            raise(Errc::unsupported, "the shared segment did not arrive");
        }
        channel_->attach(segment, false);
        try_to_reach(from_blob<Probe>(blob));
    }

    std::unique_ptr<Link> finish(Stream& stream, Liveness /*liveness*/) override {
        return shm::make_link(loop_, std::move(channel_), stream.release_socket());
    }

    std::string reason() const override { return "both ends are on one host"; }

private:
    Probe probe() const noexcept {
        if (!loop_.options().shm.cross_memory || loop_.options().path == Path::checked) return {};
        return {reinterpret_cast<std::uintptr_t>(&probed_word_), probed_word_};
    }

    void try_to_reach(Probe probe) const noexcept {
        const bool reaches =
            loop_.options().shm.cross_memory && shm::can_reach(channel_->peer(), probe.address, probe.value);
        channel_->mine().reaches_peer.store(reaches ? 1 : 0);
    }

    Loop& loop_;
    std::uint64_t probed_word_ = random_value<std::uint64_t>();
    Descriptor listener_;
    std::shared_ptr<Channel> channel_;
};

class ShmTransport final : public Transport {
public:
    explicit ShmTransport(Loop& loop) noexcept : loop_(loop) {}

    std::unique_ptr<LinkSetup> begin(const SocketAddress& /*local*/) override {
        return std::make_unique<ShmSetup>(loop_);
    }

private:
    Loop& loop_;
};

}  // namespace

std::unique_ptr<Transport> make_shm_transport(Loop& loop) { return std::make_unique<ShmTransport>(loop); }

}  // namespace belay::detail
