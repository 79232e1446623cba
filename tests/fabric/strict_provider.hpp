#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace belay::fabric::test {

/// While this exists, tcp;ofi_rxm asks as much of this process as the most demanding providers do, and fails
/// the test for each lapse:
///
/// - FI_CONTEXT2, FI_MR_LOCAL, FI_MR_VIRT_ADDR, FI_MR_ALLOCATED, FI_MR_PROV_KEY and FI_MR_ENDPOINT;
/// - a small max_msg_size, and no descriptor to wait on;
/// - the initiator in an address vector, and writes that ask for FI_DELIVERY_COMPLETE;
/// - no closing of an endpoint that has memory bound to it.
class StrictProvider {
public:
    static constexpr const char* name = "tcp;ofi_rxm";
    static constexpr std::size_t max_message_size = 1000;

    StrictProvider();
    StrictProvider(const StrictProvider&) = delete;
    StrictProvider& operator=(const StrictProvider&) = delete;
    ~StrictProvider();

    std::size_t posts() const;
    std::size_t regions() const;
    std::uint64_t newest_key() const;
    /// Has registrations refuse to close, or close again.
    void jam_regions(bool jammed);
    /// Has registration fail with FI_ENOMEM while there are this many.
    void limit_regions(std::size_t most);
    /// Has registration fail with EFAULT if the device could write to any of `memory`, as for a mapped file.
    void refuse_to_pin(std::span<const std::byte> memory);
    /// Has posts be accepted and never complete, and endpoints refuse to close.
    void jam();
};

}  // namespace belay::fabric::test
