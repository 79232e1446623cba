#include "profiles/ofi/device.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>
#include <utility>

namespace belay::test::profile {

namespace {

// prov/efa/src/efa_errno.h
constexpr int efa_bad_remote_address = 7;

int checked(int result) {
    if (result < 0) throw std::system_error(errno, std::generic_category());
    return result;
}

int unix_socket() { return checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)); }

// The name is an abstract one, so nothing is left in a file system.
int call_with_name(decltype(&connect) call, int fd, const Address& address) {
    sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
    std::ranges::copy(address, &name.sun_path[1]);
    return call(fd, reinterpret_cast<const sockaddr*>(&name), sizeof name);
}

// prov/efa/src/rdm/efa_rdm_util.c: the first devices use no RDMA for a program that asks for an API
// before 1.18.
Controls::Rdma rdma_of(Model model, const fi_info& info) {
    if (model != Model::efa) return Controls::Rdma::reads_and_writes;
    return info.fabric_attr->api_version < FI_VERSION(1, 18) ? Controls::Rdma::none
                                                             : controls().efa_rdma.load();
}

fi_cq_err_entry completion(void* context, std::size_t size, int error = 0, int provider_error = 0) {
    fi_cq_err_entry entry{};
    entry.op_context = context;
    entry.len = size;
    entry.err = error;
    entry.prov_errno = provider_error;
    return entry;
}

}  // namespace

Endpoint::Endpoint(Domain& domain, const fi_info& info)
    : fid_ep{},
      domain(domain),
      prefix(info.ep_attr->msg_prefix_size),
      queue_size(info.tx_attr->size),
      rdma(rdma_of(domain.model, info)),
      listener_(unix_socket()),
      wakeup_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {
    checked(static_cast<int>(getrandom(address.data(), address.size(), 0)));
    checked(call_with_name(bind, listener_, address));
    checked(listen(listener_, SOMAXCONN));
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    thread_ = std::thread([this] { run(); });
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    ++controls().endpoints;
}

Endpoint::~Endpoint() {
    std::unique_lock lock(domain.mutex);
    stopping_ = true;
    domain.place_writes();
    lock.unlock();
    eventfd_write(wakeup_, 1);
    thread_.join();
    // A forked child may have these too.
    wires_.push_back({listener_});
    for (const Wire& wire : wires_) {
        shutdown(wire.fd, SHUT_RDWR);
        close(wire.fd);
    }
    close(wakeup_);
    --controls().endpoints;
}

// prov/efa/src/rdm/efa_rdm_ep_fiops.c: atomics are always emulated.
bool Endpoint::performs(Packet::Kind kind) const {
    if (kind == Packet::read) return rdma != Controls::Rdma::none;
    return kind == Packet::write ? rdma == Controls::Rdma::reads_and_writes : domain.model == Model::cxi;
}

// ---- Sockets

void Endpoint::run() {
    std::unique_lock lock(domain.mutex);
    while (!stopping_) {
        std::vector<pollfd> watched{{wakeup_, POLLIN, 0}, {listener_, POLLIN, 0}};
        for (const Wire& wire : wires_)
            watched.push_back(
                {wire.fd, static_cast<short>(wire.output.empty() ? POLLIN : POLLIN | POLLOUT), 0});
        lock.unlock();
        poll(watched.data(), watched.size(), -1);
        if (eventfd_t count = 0; watched[0].revents != 0) eventfd_read(wakeup_, &count);
        lock.lock();
        // Other threads only append to the wires.
        auto next = wires_.begin();
        for (const pollfd& socket : std::span(watched).subspan(2)) {
            const auto wire = next++;
            if (socket.revents == 0 || exchange(*wire)) continue;
            hang_up(*wire);
            wires_.erase(wire);
        }
        if (watched[1].revents == 0) continue;
        if (const int fd = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); fd >= 0)
            wires_.push_back({fd});
    }
}

// Returns false once the peer has gone.
bool Endpoint::exchange(Wire& wire) {
    if (const std::string_view unsent = std::string_view(wire.output).substr(wire.sent); !unsent.empty())
        wire.sent += std::max<ssize_t>(::send(wire.fd, unsent.data(), unsent.size(), MSG_NOSIGNAL), 0);
    if (wire.sent > wire.output.size() / 2) wire.output.erase(0, std::exchange(wire.sent, 0));
    std::array<char, 256 << 10> chunk;
    const ssize_t size = ::recv(wire.fd, chunk.data(), chunk.size(), 0);
    if (size <= 0) return size < 0 && errno == EAGAIN;
    wire.input.append(chunk.data(), size);
    std::string_view rest = wire.input;
    for (Packet packet; rest.size() >= sizeof packet;
         rest.remove_prefix(sizeof packet + packet.payload_size)) {
        std::memcpy(&packet, rest.data(), sizeof packet);
        if (rest.size() < sizeof packet + packet.payload_size) break;
        on_arrival({&wire, packet, std::string(rest.substr(sizeof packet, packet.payload_size))});
    }
    wire.input.erase(0, wire.input.size() - rest.size());
    return true;
}

void Endpoint::hang_up(Wire& wire) {
    close(wire.fd);
    const auto came_by_it = [&wire](const Arrival& arrival) { return arrival.wire == &wire; };
    unmatched_.remove_if(came_by_it);
    for_processor_.remove_if(came_by_it);
    std::erase_if(posted_, [&](const auto& entry) {
        if (entry.second.wire == &wire) fail_as_unreachable(entry.second.context);
        return entry.second.wire == &wire;
    });
    answered_.notify_all();
}

Endpoint::Wire* Endpoint::wire_to(const Address& peer) {
    if (const auto known = std::ranges::find(wires_, peer, &Wire::peer); known != wires_.end())
        return &*known;
    const int fd = unix_socket();
    if (call_with_name(connect, fd, peer) == 0) return &wires_.emplace_back(Wire{fd, peer});
    close(fd);
    return nullptr;
}

void Endpoint::transmit(Wire& wire, Packet packet, std::string_view payload) {
    packet.payload_size = payload.size();
    packet.source = address;
    wire.output.append(reinterpret_cast<const char*>(&packet), sizeof packet).append(payload);
    eventfd_write(wakeup_, 1);
}

// ---- The initiator

ssize_t Endpoint::post(Packet packet, std::string_view payload, fi_addr_t peer, char* result, void* context) {
    if (peer >= peers->addresses.size()) return -FI_EINVAL;
    if (posted_.size() >= queue_size) return -FI_EAGAIN;
    // prov/efa/src/efa_rma.c: efa-direct keeps its own state in the context.
    if (domain.model == Model::efa_direct) std::memset(context, 0xff, sizeof(fi_context2));
    Wire* const wire = wire_to(peers->addresses[peer]);
    if (wire == nullptr) return fail_as_unreachable(context), 0;
    packet.id = ++last_id_;
    packet.emulated = !performs(packet.kind);
    posted_[packet.id] = {wire, packet.kind, result, context};
    transmit(*wire, packet, payload);
    return 0;
}

// prov/efa/src/efa_errno.h, and prov/cxi/src/cxip_cq.c.
void Endpoint::fail_as_unreachable(void* context) const {
    completions->add(completion(context, 0, domain.model == Model::cxi ? FI_EHOSTUNREACH : FI_ECONNABORTED));
}

void Endpoint::await_sends(std::unique_lock<std::mutex>& lock) {
    answered_.wait(lock, [this] {
        return std::ranges::none_of(posted_, [this](const auto& entry) {
            return entry.second.kind == Packet::send || !performs(entry.second.kind);
        });
    });
}

// ---- The target

void Endpoint::on_arrival(Arrival arrival) {
    const Packet& packet = arrival.packet;
    if (packet.kind == Packet::answer) {
        const Posted posted = posted_.extract(packet.id).mapped();
        arrival.payload.copy(posted.result, arrival.payload.size());
        completions->add(completion(posted.context, 0, packet.error, packet.provider_error));
        answered_.notify_all();
    } else if (packet.kind == Packet::send) {
        domain.place_writes();
        unmatched_.push_back(std::move(arrival));
        match_messages();
    } else if (packet.emulated || !performs(packet.kind)) {
        // prov/efa/src/rdm/efa_rdm_rma.c: unless both devices can, the two processors exchange packets.
        ++controls().emulated_requests;
        arrival.packet.emulated = true;
        for_processor_.push_back(std::move(arrival));
    } else {
        serve(arrival);
    }
}

void Endpoint::post_receive(std::span<char> memory, void* context) {
    receives_.emplace_back(memory, context);
    match_messages();
}

// A send does not complete while its peer has no room: prov/efa/src/rdm/efa_rdm_pke_cmd.c queues it again,
// and in prov/cxi/src/cxip_msg_hpc.c a long one waits to be fetched.
void Endpoint::match_messages() {
    for (; !unmatched_.empty() && !receives_.empty(); unmatched_.pop_front(), receives_.pop_front()) {
        const auto& [wire, packet, payload] = unmatched_.front();
        const auto [memory, context] = receives_.front();
        // prov/efa/src/rdm/efa_rdm_pke_utils.c of 1.22: the bytes follow the prefix, and the length leaves it
        // out.
        const std::size_t size = payload.copy(memory.data() + prefix, memory.size() - prefix);
        completions->add(completion(context, size, size < payload.size() ? FI_ETRUNC : 0));
        transmit(*wire, {.id = packet.id});
    }
}

void Endpoint::on_poll() {
    // A real device would have taken these while the process was stopped. The thread sees to any hang-up.
    for (Wire& wire : wires_) exchange(wire);
    if (domain.model == Model::efa && controls().efa_has_error.exchange(false)) report_event();
    for (; !for_processor_.empty(); for_processor_.pop_front()) serve(for_processor_.front());
}

// prov/efa/src/efa_base_ep.c
void Endpoint::report_event() const {
    if (events == nullptr) {
        std::fputs("the EFA profile has an error, and no event queue\n", stderr);
        std::abort();
    }
    ++events->errors;
}

char* Endpoint::reach(const Packet& request) const {
    // prov/cxi/src/cxip_mr.c: a cached key is an address, and one entry in the device matches all of them.
    if ((request.key & cached_key_bit) != 0)
        return reinterpret_cast<char*>((request.key & ~cached_key_bit) + request.address);
    const auto known = domain.regions.find(request.key);
    if (known == domain.regions.end()) return nullptr;
    const Region& region = *known->second;
    if (domain.model == Model::cxi && (region.bound != this || !region.enabled)) return nullptr;
    // Slingshot's addresses are offsets, and EFA's are virtual.
    const std::uint64_t offset =
        request.address -
        (domain.model == Model::cxi ? 0 : reinterpret_cast<std::uintptr_t>(region.memory.data()));
    const std::uint64_t access = request.kind == Packet::read ? FI_REMOTE_READ : FI_REMOTE_WRITE;
    const bool fits = offset <= region.memory.size() && request.size <= region.memory.size() - offset;
    return fits && (region.access & access) != 0 ? region.bytes + offset : nullptr;
}

void Endpoint::serve(const Arrival& request) {
    const auto& [wire, packet, payload] = request;
    // man/fi_efa.7.md: the target of efa-direct must have inserted the initiator's address.
    if (domain.model == Model::efa_direct && std::ranges::count(peers->addresses, packet.source) == 0)
        return transmit(*wire, {.id = packet.id, .error = FI_ENOTCONN});
    char* const memory = reach(packet);
    if (memory == nullptr) {
        ++controls().refused_requests;
        // prov/efa/src/rdm/efa_rdm_pke_rtw.c: only the target hears of it.
        if (packet.emulated) return report_event();
        // prov/efa/src/efa_errno.h, and prov/cxi/src/cxip_cq.c.
        if (domain.model == Model::cxi) return transmit(*wire, {.id = packet.id, .error = FI_EIO});
        return transmit(*wire,
                        {.id = packet.id, .error = FI_EINVAL, .provider_error = efa_bad_remote_address});
    }
    if (packet.kind == Packet::write) {
        domain.unplaced.emplace_back(memory, payload);
        // prov/efa/src/rdm/efa_rdm_rma.c and prov/efa/src/efa_rma.c ignore FI_DELIVERY_COMPLETE in a device's
        // write.
        if (domain.model == Model::cxi || packet.emulated || !controls().efa_places_late)
            domain.place_writes();
        return transmit(*wire, {.id = packet.id});
    }
    domain.place_writes();
    transmit(*wire, {.id = packet.id}, {memory, packet.size});
    if (packet.kind == Packet::read) return;
    std::array<std::uint64_t, 2> operands{};
    payload.copy(reinterpret_cast<char*>(operands.data()), sizeof operands);
    auto& word = *reinterpret_cast<std::uint64_t*>(memory);
    if (packet.kind == Packet::fetch_add) word += operands[0];
    if (packet.kind == Packet::compare_exchange && word == operands[1]) word = operands[0];
}

}  // namespace belay::test::profile
