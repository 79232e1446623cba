// A Carrier is an endpoint of UCX or libfabric. Those promise neither order nor flow
// control, which CarrierLink adds. Most can stop a transfer only by closing an endpoint, so there each link
// has an endpoint of its own.
#pragma once

#include "base/mapping.hpp"
#include "transport/transport.hpp"

namespace belay::detail {

/// The memory that a link's packets and atomics pass through, in one piece to be registered.
class BELAY_API Staging {
public:
    /// This many packets with frames may be unread at the peer.
    static constexpr std::size_t window = 16;
    /// The extra slots are for packets without frames, of which two can be on their way.
    static constexpr std::size_t send_slots = window + 1;
    static constexpr std::size_t receive_slots = window + 2;
    static constexpr std::size_t max_requests = 64;
    /// Packets on a socket are large, as each costs system calls. This fits 512 KiB and any head.
    static constexpr std::size_t socket_packet_size = (512 + 4) * kibibyte;

    struct Words {
        std::uint64_t previous, operand, desired;
    };

    /// Throws out_of_memory.
    explicit Staging(std::size_t packet_size);

    Bytes all() const noexcept { return memory_.bytes(); }
    /// The words and the send slots.
    Bytes outgoing() const noexcept { return all().first(first_slot + (send_slots * stride_)); }
    Bytes send_slot(std::size_t index) const noexcept {
        return all().subspan(first_slot + (index * stride_), packet_size_);
    }
    Bytes receive_slot(std::size_t index) const noexcept { return send_slot(send_slots + index); }
    Words& words(std::size_t request) const noexcept {
        return reinterpret_cast<Words*>(all().data())[request];
    }
    std::size_t packet_size() const noexcept { return packet_size_; }

    /// Hands the memory to a library's endpoint that outlives the link. Nothing else may be called
    /// afterwards.
    Mapping release() noexcept { return std::move(memory_); }
    /// Gives the pages of an unused slot back to the system. They must not be pinned.
    static void free_pages(Bytes slot) noexcept;

private:
    static constexpr std::size_t first_slot = round_up(max_requests * sizeof(Words), cache_line);

    std::size_t packet_size_;
    std::size_t stride_;
    Mapping memory_;
};

/// A library's key to exposed memory, as it travels in a PackedKey.
struct CarrierKey {
    std::uint64_t address = 0;  ///< At the owner.
    std::array<std::byte, 39> bytes{};
    std::uint8_t size = 0;
};

/// Memory that is registered for the peer.
class BELAY_API OpenWindow : Immovable {
public:
    virtual ~OpenWindow() = default;
    /// Returns false if the library refuses, in which case the key still works.
    virtual bool close() noexcept = 0;

    CarrierKey key;
};

/// These only record the event, so a Carrier may call them at any time, even inside its library.
class BELAY_API CarrierEvents {
public:
    virtual void on_sent(std::size_t slot) noexcept = 0;
    /// Returns false if the slot can receive again at once.
    virtual bool on_received(std::size_t slot, std::size_t size) noexcept = 0;
    /// The request's bytes are in place.
    virtual void on_request_done(std::size_t index) noexcept = 0;
    virtual void on_failure(const Error& error) noexcept = 0;

protected:
    ~CarrierEvents() = default;
};

struct CarrierTraits {
    std::string library;               ///< The name and version.
    std::string lanes;                 ///< What moves the bytes. The peer's must be the same.
    std::vector<std::string> devices;  ///< Empty unless an RDMA device moves the bytes.
    RailTraits rail{
        .max_requests = Staging::max_requests, .order = RailTraits::Order::none, .frames_overtake = true};
    /// Whether it has packets of Staging::socket_packet_size, in unpinned slots.
    bool over_socket = false;
    /// Whether it is safe to poll while a dead peer's requests are waiting.
    bool survives_initiator = true;
    /// Whether closing a window stops the transfers that have begun, so that the endpoint need not close.
    bool windows_fence = false;
    /// Whether the device is of the kind that transport/nudge.hpp describes.
    bool needs_nudges = false;
    bool has_atomics = false;
    const void* atomic_domain = nullptr;
};

class BELAY_API Carrier : Immovable {
public:
    virtual ~Carrier() = default;

    const CarrierTraits& traits() const noexcept { return traits_; }
    const Staging& staging() const noexcept { return staging_; }

    void forgo_atomics() noexcept { traits_.has_atomics = false; }

    virtual Blob address() const = 0;
    /// Connects, and posts the receive slots. Throws if it cannot.
    virtual void connect(ConstBytes address, CarrierEvents& events) = 0;
    /// Follows connect(), on the loop's thread. A carrier that shares its endpoint then takes the packets
    /// that have `cookie`, and wakes `link` for each event.
    virtual void attach(Poller& /*link*/, std::uint64_t /*cookie*/) {}
    /// If this returns true, nothing touches the user's memory any more, lent or not. If not, it is called
    /// again. Windows are closed before it, and no other function is called after it.
    virtual bool close() noexcept = 0;

    /// Returns false to be tried again later.
    virtual bool send(std::size_t slot, std::size_t size) noexcept = 0;
    enum class Started { later, pending, done };
    /// An atomic has its operands, and leaves its result, in Staging::words(index). This throws, with nothing
    /// moved, if the local memory cannot be registered.
    virtual Started post(std::size_t index, const RailRequest& request) = 0;

    /// Sends a packet without using a slot, or returns false. `front` is under 8 KiB.
    virtual bool send_at_once(ConstBytes /*front*/, ConstBytes /*rest*/) noexcept { return false; }

    virtual void receive_again(std::size_t slot) noexcept = 0;
    /// Frees the pages of the receive slots that hold no part of a packet.
    virtual void free_receive_pages() noexcept = 0;
    /// Returns whether anything happened.
    virtual bool progress() noexcept = 0;

    enum class Sleep {
        not_yet,
        on_descriptor,  ///< fd() will be readable, or the link woken, when there is more to do.
        on_timer,       ///< fd() may miss the next work.
    };
    virtual Sleep prepare_to_sleep() noexcept = 0;
    /// Returns -1 if there is no descriptor.
    virtual int fd() const noexcept = 0;

    /// Throws if the memory cannot be registered. `gpu` is the one that has it, if any.
    virtual std::unique_ptr<OpenWindow> open_window(MemoryRange memory, const Gpu* gpu, Access access) = 0;
    /// Returns null if the key is of no use here.
    virtual std::unique_ptr<RemoteKey> import_key(const CarrierKey& key) = 0;

protected:
    Carrier(CarrierTraits traits, std::size_t packet_size)
        : traits_(std::move(traits)), staging_(packet_size) {}

    CarrierTraits traits_;
    Staging staging_;
};

using OpenCarrier = std::function<std::unique_ptr<Carrier>()>;

/// Brings up a link. Libraries block, so `open`, Carrier::connect() and the first send are on other threads.
BELAY_API std::unique_ptr<LinkSetup> make_carrier_setup(Loop& loop, OpenCarrier open);

/// Returns the process's one CarrierTraits::atomic_domain for `name`.
BELAY_API const void* atomic_domain_named(const std::string& name);

}  // namespace belay::detail
