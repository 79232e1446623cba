// Every declaration of <belay/verbs.hpp>.
#include <belay/verbs.hpp>

#include "check.hpp"

namespace api::raw {

using namespace belay::verbs;
using namespace std::chrono_literals;
using belay::Access, belay::Buffer, belay::Duration, belay::Operation, belay::VerbsOptions, belay::Worker;
using belay::verbs::Connection, belay::verbs::Listener;
using std::optional, std::size_t, std::string, std::string_view, std::uint16_t, std::uint32_t, std::uint64_t;
using ConstBytes = std::span<const std::byte>;
using Stage = QueuePairState::Stage;

static_assert(numbered_from(0, {GidType::infiniband, GidType::roce_v1, GidType::roce_v2}));
static_assert(numbered_from(0, {LinkLayer::infiniband, LinkLayer::ethernet}));
static_assert(numbered_from(0,
                            {PortState::down, PortState::initializing, PortState::armed, PortState::active}));
static_assert(numbered_from(0, {Atomics::none, Atomics::device, Atomics::global}));
static_assert(numbered_from(0, {Stage::unconnected, Stage::connected, Stage::failed, Stage::ended}));
static_assert(numbered_from(0, {Event::Kind::device_failed, Event::Kind::completion_queue_failed,
                                Event::Kind::queue_pair_failed, Event::Kind::port_down, Event::Kind::port_up,
                                Event::Kind::port_changed, Event::Kind::other}));
static_assert(std::is_same_v<Gid, std::array<std::uint8_t, 16>> &&
              std::is_same_v<Immediate, optional<uint32_t>>);
// Programs send these to their peers as they lie in memory.
static_assert(belay::PlainData<Endpoint> && sizeof(Endpoint) == 32);
static_assert(belay::PlainData<RemoteAddress> && sizeof(RemoteAddress) == 16);

void setup_calls(Worker& worker, Listener& listener, Connection& connection, ConstBytes bytes) {
    GIVES(devices(), std::vector<DeviceInfo>);
    GIVES_NOEXCEPT(to_string(GidType::roce_v2), string_view);
    GIVES_NOEXCEPT(to_string(LinkLayer::ethernet), string_view);
    GIVES_NOEXCEPT(to_string(PortState::active), string_view);
    GIVES_NOEXCEPT(to_string(Atomics::none), string_view);
    GIVES(listen(worker, string_view()), Listener);
    GIVES(resolve(worker, string_view()), Operation<Connection>);
    GIVES(resolve(worker, "address", string_view()), Operation<Connection>);
    GIVES(connect(worker, string_view()), Operation<Connection>);
    GIVES(connect(worker, "address", bytes), Operation<Connection>);
    GIVES(open(worker), Connection);
    GIVES(open(worker, VerbsOptions{}), Connection);
    GIVES(listener.next_request(), Operation<Connection>);
    GIVES(std::as_const(listener).address(), string);
    GIVES(connection.connect(), Operation<void>);
    GIVES(connection.connect(bytes), Operation<void>);
    GIVES(connection.accept(), Operation<void>);
    GIVES(connection.accept(bytes), Operation<void>);
    GIVES(connection.reject(), void);
    GIVES(connection.reject(bytes), void);
    GIVES(connection.connect_to(Endpoint{}), void);
    GIVES(std::as_const(connection).endpoint(), Endpoint);
    GIVES_NOEXCEPT(std::as_const(connection).private_data(), ConstBytes);
    GIVES(std::as_const(connection).peer_address(), string);
    GIVES(std::as_const(connection).state(), QueuePairState);
    GIVES(connection.close(), Operation<void>);
    GIVES_NOEXCEPT(connection.abort(), void);
}

void data_calls(Connection& connection, Exposure& exposure, const Buffer& buffer,
                std::span<const Buffer> buffers, const RemoteAddress& remote, const Immediate& immediate) {
    GIVES(connection.post_receive(buffer), void);
    GIVES(connection.receive(), Operation<Received>);
    GIVES(connection.send(buffer), Operation<void>);
    GIVES(connection.send(buffer, immediate), Operation<void>);
    GIVES(connection.send(buffers), Operation<void>);
    GIVES(connection.send(buffers, 1), Operation<void>);
    GIVES(connection.write(buffer, remote), Operation<void>);
    GIVES(connection.write(buffer, remote, immediate), Operation<void>);
    GIVES(connection.write(buffers, remote), Operation<void>);
    GIVES(connection.write(buffers, remote, 1), Operation<void>);
    GIVES(connection.read(buffer, remote), Operation<void>);
    GIVES(connection.read(buffers, remote), Operation<void>);
    GIVES(connection.fetch_add(remote, 1), Operation<uint64_t>);
    GIVES(connection.compare_exchange(remote, 1, 2), Operation<uint64_t>);
    GIVES(connection.expose(buffer), Exposure);
    GIVES(connection.expose(buffer, Access::read), Exposure);
    GIVES_NOEXCEPT(std::as_const(exposure).remote(), RemoteAddress);
    GIVES_NOEXCEPT(exposure.withdraw(), void);
    GIVES_NOEXCEPT(remote.at(1), RemoteAddress);
    GIVES(some<const Received&>().message(), ConstBytes);
}

void check_listings() {
    aggregate(field<unsigned>(&GidInfo::index), field<GidType>(&GidInfo::type, GidType::infiniband),
              field<Gid>(&GidInfo::gid), field<string>(&GidInfo::address),
              field<string>(&GidInfo::net_device));
    aggregate(field<unsigned>(&PortInfo::number), field<PortState>(&PortInfo::state, PortState::down),
              field<LinkLayer>(&PortInfo::link_layer, LinkLayer::infiniband),
              field<size_t>(&PortInfo::active_mtu), field<size_t>(&PortInfo::max_mtu),
              field<size_t>(&PortInfo::max_message_size), field<double>(&PortInfo::gigabits_per_second),
              field<uint16_t>(&PortInfo::lid), field<std::vector<GidInfo>>(&PortInfo::gids),
              field<std::vector<uint16_t>>(&PortInfo::partition_keys));
    aggregate(
        field<string>(&DeviceInfo::name), field<string>(&DeviceInfo::problem),
        field<uint64_t>(&DeviceInfo::guid), field<string>(&DeviceInfo::firmware),
        field<uint32_t>(&DeviceInfo::vendor_id), field<uint32_t>(&DeviceInfo::part_id),
        field<bool>(&DeviceInfo::memory_windows), field<Atomics>(&DeviceInfo::atomics, Atomics::none),
        field<size_t>(&DeviceInfo::max_queue_depth), field<size_t>(&DeviceInfo::max_completion_queue_depth),
        field<size_t>(&DeviceInfo::max_scatter_entries), field<size_t>(&DeviceInfo::max_outstanding_reads),
        field<size_t>(&DeviceInfo::max_queue_pairs), field<std::vector<PortInfo>>(&DeviceInfo::ports));
    CHECK(to_string(GidType::roce_v2) == "RoCE v2" && to_string(LinkLayer::ethernet) == "Ethernet");
    CHECK(to_string(PortState::active) == "active" && to_string(Atomics::global) == "global");
}

void check_options() {
    aggregate(field<Event::Kind>(&Event::kind, Event::Kind::other), field<string>(&Event::device),
              field<unsigned>(&Event::port), field<uint32_t>(&Event::queue_pair),
              field<string>(&Event::description));
    aggregate(
        field<string>(&VerbsOptions::device), field<optional<unsigned>>(&VerbsOptions::port),
        field<optional<unsigned>>(&VerbsOptions::gid_index),
        field<size_t>(&VerbsOptions::send_queue_depth, 128),
        field<size_t>(&VerbsOptions::receive_queue_depth, 32),
        field<optional<size_t>>(&VerbsOptions::completion_queue_depth),
        field<optional<size_t>>(&VerbsOptions::scatter_entries),
        field<optional<size_t>>(&VerbsOptions::inline_size),
        field<optional<unsigned>>(&VerbsOptions::outstanding_reads),
        field<bool>(&VerbsOptions::memory_windows, true),
        field<optional<Duration>>(&VerbsOptions::ack_timeout), field<unsigned>(&VerbsOptions::retry_count, 7),
        field<unsigned>(&VerbsOptions::rnr_retry_count, 7), field<Duration>(&VerbsOptions::rnr_timer, 640us),
        field<optional<size_t>>(&VerbsOptions::mtu), field<optional<uint16_t>>(&VerbsOptions::partition_key),
        field<optional<unsigned>>(&VerbsOptions::service_level),
        field<optional<unsigned>>(&VerbsOptions::traffic_class),
        field<optional<uint32_t>>(&VerbsOptions::flow_label),
        field<optional<unsigned>>(&VerbsOptions::hop_limit),
        field<optional<uint32_t>>(&VerbsOptions::first_sequence),
        field<std::function<void(const Event&)>>(&VerbsOptions::on_event));
}

void check_queue_pairs() {
    using State = QueuePairState;
    aggregate(field<uint64_t>(&RemoteAddress::address), field<uint32_t>(&RemoteAddress::key));
    aggregate(field<Buffer>(&Received::buffer), field<size_t>(&Received::size),
              field<Immediate>(&Received::immediate), field<bool>(&Received::is_write));
    aggregate(field<Gid>(&Endpoint::gid), field<uint16_t>(&Endpoint::lid),
              field<uint16_t>(&Endpoint::outstanding_reads, 1), field<uint32_t>(&Endpoint::queue_pair),
              field<uint32_t>(&Endpoint::first_sequence), field<uint32_t>(&Endpoint::mtu));
    aggregate(field<Stage>(&State::stage, Stage::ended), field<string>(&State::device),
              field<unsigned>(&State::port), field<unsigned>(&State::gid_index),
              field<uint32_t>(&State::number), field<size_t>(&State::send_queue_depth),
              field<size_t>(&State::receive_queue_depth), field<size_t>(&State::completion_queue_depth),
              field<size_t>(&State::scatter_entries), field<size_t>(&State::inline_size),
              field<uint32_t>(&State::peer_number), field<uint32_t>(&State::send_sequence),
              field<uint32_t>(&State::receive_sequence), field<unsigned>(&State::outstanding_reads),
              field<unsigned>(&State::peer_outstanding_reads), field<Duration>(&State::ack_timeout),
              field<unsigned>(&State::retry_count), field<unsigned>(&State::rnr_retry_count),
              field<Duration>(&State::rnr_timer), field<size_t>(&State::mtu),
              field<uint16_t>(&State::partition_key), field<unsigned>(&State::service_level),
              field<unsigned>(&State::traffic_class), field<uint32_t>(&State::flow_label),
              field<unsigned>(&State::hop_limit));
}

}  // namespace api::raw

void api::check_verbs() {
    shared_handle<belay::verbs::Connection>();
    handle<belay::verbs::Exposure>();
    handle<belay::verbs::Listener>();
    raw::check_listings();
    raw::check_options();
    raw::check_queue_pairs();
}
