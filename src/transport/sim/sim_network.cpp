#include "transport/sim/sim_network.hpp"

#include <algorithm>

namespace belay::detail::sim {

SimStream::SimStream(Loop& loop, Device& device, const SocketAddress& local, const SocketAddress& peer)
    : Stream(local, peer), loop_(loop), cable_(&device.cable()), device_(device) {
    device.on_news = [this] { news_.succeed(); };
}

SimStream::~SimStream() {
    if (cable_) device_.hang_up();
}

void SimStream::let_go() noexcept {
    device_.on_news = nullptr;
    cable_ = {};
}

Task<std::size_t> SimStream::read_some(Bytes bytes) {
    Blob& input = device_.handshake_input;
    while (input.empty() && !device_.loss()) co_await news_.wait(loop_);
    std::size_t size = std::min(bytes.size(), input.size());
    if (size > 0) size = device_.world().dice.one_to(size);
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

class SimListeningSocket final : public ListeningSocket, public Extension {
public:
    SimListeningSocket(Loop& loop, std::function<void()> on_pending)
        : loop_(loop), job_([this, on_pending = std::move(on_pending)] {
              if (!ignoring_ && !callers_.empty()) on_pending();
              knock();
          }) {}

    SocketAddress local() const override { return address; }
    std::unique_ptr<Stream> accept() override {
        if (callers_.empty()) return nullptr;
        std::unique_ptr<Stream> caller = std::move(callers_.front());
        callers_.pop_front();
        return caller;
    }
    void set_paused(bool ignore) noexcept override {
        ignoring_ = ignore;
        knock();
    }

    void on_call(Cable& cable, const SocketAddress& caller) override {
        callers_.push_back(std::make_unique<SimStream>(loop_, cable.server, address, caller));
        knock();
    }

private:
    void knock() noexcept {
        if (!ignoring_ && !callers_.empty()) loop_.schedule(job_);
    }

    Loop& loop_;
    Job job_;
    std::deque<std::unique_ptr<Stream>> callers_;
    bool ignoring_ = false;
};

class SimNetwork final : public Network {
public:
    SimNetwork(Node& node, Switchboard& switchboard) noexcept : node_(node), switchboard_(switchboard) {}

    Operation<std::vector<SocketAddress>> look_up(const std::string& host, std::uint16_t port) override {
        return succeeded<std::vector<SocketAddress>>(node_.loop(),
                                                     std::vector{switchboard_.resolve(host, port)});
    }

    Task<std::unique_ptr<Stream>> connect(SocketAddress address) override {
        co_await node_.loop().sleep(node_.world().any_delay());
        refuse_if_killed();
        const auto [cable, own] = switchboard_.call(node_.id(), address);
        co_return std::make_unique<SimStream>(node_.loop(), cable->client, own, address);
    }

    std::unique_ptr<ListeningSocket> listen(const std::string& host, std::uint16_t port, bool share_port,
                                            std::function<void()> on_pending) override {
        refuse_if_killed();
        auto door = std::make_unique<SimListeningSocket>(node_.loop(), std::move(on_pending));
        door->node = node_.id();
        door->shares_port = share_port;
        switchboard_.add(*door, host, port);
        return door;
    }

private:
    void refuse_if_killed() const {
        if (node_.killed) raise(Errc::refused, "this worker was killed");
    }

    Node& node_;
    Switchboard& switchboard_;
};

}  // namespace

std::unique_ptr<Network> make_network(Node& node, Switchboard& switchboard) {
    return std::make_unique<SimNetwork>(node, switchboard);
}

}  // namespace belay::detail::sim
