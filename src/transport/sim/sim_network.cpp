#include "transport/sim/sim_network.hpp"

#include <algorithm>

namespace belay::detail::sim {

SimStream::SimStream(Loop& loop, Device& device, const SocketAddress& local, const SocketAddress& peer)
    : Stream(local, peer), loop_(loop), cable_(&device.cable()), device_(device) {
    device.on_event = [this] { events_.succeed(); };
}

SimStream::~SimStream() {
    if (cable_) device_.hang_up();
}

void SimStream::let_go() noexcept {
    device_.on_event = nullptr;
    cable_ = {};
}

Task<std::size_t> SimStream::read_some(Bytes bytes) {
    Blob& input = device_.handshake_input;
    while (input.empty() && !device_.loss()) co_await events_.wait(loop_);
    std::size_t size = std::min(bytes.size(), input.size());
    if (size > 0) size = device_.world().random.one_to(size);
    const auto end = input.begin() + static_cast<std::ptrdiff_t>(size);
    std::copy(input.begin(), end, bytes.begin());
    input.erase(input.begin(), end);
    co_return size;
}

Task<> SimStream::write(ConstBytes bytes) {
    device_.send({.kind = Packet::Kind::handshake, .bytes = Blob(bytes.begin(), bytes.end())});
    co_return;
}

namespace {

class SimListeningSocket final : public ListeningSocket, public BoundPort {
public:
    SimListeningSocket(Loop& loop, std::function<void()> on_pending)
        : loop_(loop), job_([this, on_pending = std::move(on_pending)] {
              if (!paused_ && !backlog_.empty()) on_pending();
              signal_pending();
          }) {}

    SocketAddress local() const override { return address; }
    std::size_t backlog() const noexcept override { return backlog_.size(); }
    std::unique_ptr<Stream> accept() override {
        if (backlog_.empty()) return nullptr;
        std::unique_ptr<Stream> caller = std::move(backlog_.front());
        backlog_.pop_front();
        return caller;
    }
    void set_paused(bool paused) noexcept override {
        paused_ = paused;
        signal_pending();
    }

    void on_connect(Cable& cable, const SocketAddress& caller) override {
        backlog_.push_back(std::make_unique<SimStream>(loop_, cable.server, address, caller));
        signal_pending();
    }

private:
    void signal_pending() noexcept {
        if (!paused_ && !backlog_.empty()) loop_.schedule(job_);
    }

    Loop& loop_;
    Job job_;
    std::deque<std::unique_ptr<Stream>> backlog_;
    bool paused_ = false;
};

class SimNetwork final : public Network {
public:
    SimNetwork(Node& node, Router& router) noexcept : node_(node), router_(router) {}

    Operation<std::vector<SocketAddress>> look_up(const std::string& host, std::uint16_t port) override {
        return succeeded<std::vector<SocketAddress>>(node_.loop(), std::vector{router_.resolve(host, port)});
    }

    Task<std::unique_ptr<Stream>> connect(SocketAddress address) override {
        co_await node_.loop().sleep(node_.world().any_delay());
        refuse_if_killed();
        const auto [cable, own] = router_.connect(node_.id(), address);
        co_return std::make_unique<SimStream>(node_.loop(), cable->client, own, address);
    }

    std::unique_ptr<ListeningSocket> listen(const std::string& host, std::uint16_t port, PortSharing sharing,
                                            std::function<void()> on_pending) override {
        refuse_if_killed();
        auto socket = std::make_unique<SimListeningSocket>(node_.loop(), std::move(on_pending));
        socket->node = node_.id();
        socket->sharing = sharing;
        router_.add(*socket, host, port);
        return socket;
    }

private:
    void refuse_if_killed() const {
        if (node_.killed) raise(Errc::refused, "this worker was killed");
    }

    Node& node_;
    Router& router_;
};

}  // namespace

std::unique_ptr<Network> make_network(Node& node, Router& router) {
    return std::make_unique<SimNetwork>(node, router);
}

}  // namespace belay::detail::sim
