#pragma once

#include <belay/result.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace belay::fabric {

/// An endpoint's name on the fabric: the bytes that `fi_getname` gives.
class BELAY_API Address {
public:
    /// libfabric's FI_NAME_MAX.
    static constexpr std::size_t max_size = 64;

    /// An empty address, which names nobody.
    Address() noexcept = default;
    /// Errors: invalid_argument for more than `max_size` bytes.
    explicit Address(std::span<const std::byte> bytes);

    /// Reads what to_string() writes.
    /// Errors: invalid_argument, saying what is wrong.
    static Result<Address> parse(std::string_view text);
    /// Two lower-case hex digits for each byte.
    std::string to_string() const;

    /// For `fi_av_insert`. The span points into this object.
    std::span<const std::byte> bytes() const noexcept { return {bytes_.data(), size_}; }

    /// By their bytes, so that an address can be the key of a map.
    friend auto operator<=>(const Address&, const Address&) = default;

private:
    alignas(std::uint64_t) std::array<std::byte, max_size> bytes_{};
    std::size_t size_ = 0;
};

/// Where a client's registered memory is. It has no size: that is for the application to agree on.
struct BELAY_API Advertisement {
    /// The address of the client's endpoint.
    Address address;
    /// From `fi_mr_key`.
    std::uint64_t key = 0;
    /// A virtual address if the client's provider asks for FI_MR_VIRT_ADDR, and otherwise an offset.
    std::uint64_t remote_address = 0;

    /// Reads the three fields from one line, where white space parts them.
    /// Errors: invalid_argument, naming the field and what is wrong with it.
    static Result<Advertisement> parse(std::string_view text);
    /// Reads fields that a protocol has already split.
    static Result<Advertisement> parse(std::string_view address, std::string_view key,
                                       std::string_view remote_address);
    /// "ADDRESS KEY REMOTE_ADDRESS": lower-case hex, decimal, decimal.
    std::string to_string() const;

    /// The same memory, from `offset` bytes further on.
    Advertisement at(std::uint64_t offset) const noexcept { return {address, key, remote_address + offset}; }

    /// Field by field.
    friend bool operator==(const Advertisement&, const Advertisement&) = default;
};

}  // namespace belay::fabric
