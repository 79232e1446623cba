#pragma once

#include "profiles/ofi/objects.hpp"

#include <condition_variable>
#include <list>
#include <optional>
#include <thread>

namespace belay::test::profile {

struct Packet {
    enum Kind { send, write, read, fetch_add, compare_exchange, answer };

    Kind kind = answer;
    std::uint64_t id = 0, key = 0, address = 0, size = 0, payload_size = 0;
    bool emulated = false;
    int error = 0, provider_error = 0;
    Address source{};
};

/// An endpoint and its device: a thread that serves peers over Unix sockets, whether or not anybody polls. A
/// stopped process stops its device too, as a real one would not. Call it with the domain's lock.
struct Endpoint : fid_ep {
    Endpoint(Domain& domain, const fi_info& info);
    /// Call this without the lock.
    ~Endpoint();

    /// What comes back is put in `result`.
    ssize_t post(Packet packet, std::string_view payload, fi_addr_t peer, char* result, void* context);
    void post_receive(std::span<char> memory, void* context);
    /// Does what needs the processor.
    void on_poll();
    /// Returns once the peers have taken every message, or have gone.
    void await_sends(std::unique_lock<std::mutex>& lock);
    bool performs(Packet::Kind kind) const;

    Domain& domain;
    const std::size_t prefix, queue_size;
    const Controls::Rdma rdma;
    Address address{};
    AddressVector* peers = nullptr;
    CompletionQueue* completions = nullptr;
    EventQueue* events = nullptr;

private:
    struct Wire {
        int fd;
        std::optional<Address> peer{};  // It is set if this end dialled.
        std::string input{}, output{};
        std::size_t sent = 0;  // So much of the output has gone.
    };
    struct Arrival {
        Wire* wire;
        Packet packet;
        std::string payload;
    };
    struct Posted {
        Wire* wire;
        Packet::Kind kind;
        char* result;
        void* context;
    };

    void run();
    bool exchange(Wire& wire);
    void hang_up(Wire& wire);
    Wire* wire_to(const Address& peer);
    void transmit(Wire& wire, Packet packet, std::string_view payload = {});
    void on_arrival(Arrival arrival);
    void match_messages();
    void serve(const Arrival& request);
    char* reach(const Packet& request) const;
    void report_event() const;
    void fail_as_unreachable(void* context) const;

    std::list<Wire> wires_;
    std::map<std::uint64_t, Posted> posted_;
    std::uint64_t last_id_ = 0;
    std::deque<std::pair<std::span<char>, void*>> receives_;
    std::list<Arrival> unmatched_, for_processor_;
    std::condition_variable answered_;
    int listener_, wakeup_;
    bool stopping_ = false;
    std::thread thread_;
};

}  // namespace belay::test::profile
