#pragma once

#include <belay/duration.hpp>
#include <belay/fabric/advertisement.hpp>
#include <belay/result.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

namespace belay::fabric {

/// The application's own number for a client.
using ClientId = std::uint64_t;

/// Which way the bytes go.
enum class Direction {
    to_client,    ///< An RDMA write of the context's source().
    from_client,  ///< An RDMA read into the context's destination().
};

/// A context that supplies the bytes for a client.
template <class Context>
concept Source = requires(Context& context) {
    { context.source() } -> std::convertible_to<std::span<const std::byte>>;
};

/// A context that provides the memory for a client's bytes.
template <class Context>
concept Destination = requires(Context& context) {
    { context.destination() } -> std::convertible_to<std::span<std::byte>>;
};

/// The caller's part of a transfer, which keeps its memory alive. The span's size is the transfer's.
///
/// source() or destination() is called at most once, when the transfer's turn comes, and the context is not
/// moved from then until the fabric is done. The call is on the fabric thread, so it should not block.
/// What it throws fails that transfer alone, and Error::raise() throws it again.
template <class Context>
concept TransferContext =
    (Source<Context> || Destination<Context>) && std::is_nothrow_move_constructible_v<Context>;

/// What a request may say besides.
struct RequestOptions {
    /// Comes back in the Completion, and means nothing to the service.
    std::uint64_t trace_id = 0;
    /// The deadline, counted from the call to Service::transfer.
    Duration timeout = Duration::max();
    /// Whether to compute Receipt::crc32c.
    bool checksum = false;
};

/// One transfer to be made. It is not an aggregate, which g++ 12 would destroy twice in a `co_await`.
template <TransferContext Context>
struct Request {
    /// Takes the context, and submits nothing: Service::transfer does.
    Request(ClientId client, const Advertisement& advertisement, Direction direction, Context context,
            RequestOptions options = {}) noexcept
        : client(client),
          advertisement(advertisement),
          direction(direction),
          context(std::move(context)),
          options(options) {}

    ClientId client;              ///< As given to Service::add_peer.
    Advertisement advertisement;  ///< Where in the client's memory the transfer starts.
    Direction direction;          ///< The context must be able to serve it.
    Context context;              ///< It comes back in the Completion.
    RequestOptions options;       ///< The deadline, among others.
};

/// A request that was not accepted, as it was made, and why.
template <class Context>
struct Refusal {
    Error error;               ///< Why.
    Request<Context> request;  ///< With its context, to be submitted again.
};

/// A transfer that succeeded: all of its bytes are in place.
struct Receipt {
    /// How many bytes moved.
    std::size_t size = 0;
    /// If it was asked for: the CRC-32C (Castagnoli) of the bytes at this end.
    std::optional<std::uint32_t> crc32c{};
};

/// What a transfer resolves to.
template <class Context>
struct Completion {
    ClientId client;          ///< The request's.
    std::uint64_t trace_id;   ///< From its RequestOptions.
    Result<Receipt> outcome;  ///< Service::transfer lists the errors.
    /// Absent only if a deadline or Options::peer_timeout passed while the fabric could still touch its
    /// memory. The service then keeps it, and destroys it once the fabric is done.
    std::optional<Context> context;
};

}  // namespace belay::fabric
