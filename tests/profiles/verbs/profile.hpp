// Makes Soft-RoCE behave as another device does, as far as its driver's source tells. A profile shows logic,
// and never speed.
//
// Preload the library with BELAY_TEST_PROFILE set to a name, or link it and call use_profile().
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

namespace belay::test {

struct Profile {
    enum class Windows { work, advertised_only, made_but_not_bound, none };
    enum class LargeInline { refused, reduced, ignored };
    enum class GpuMemory { none, dma_buf, peer_memory };

    static constexpr std::uint16_t second_partition = 0x8005;

    std::string_view name;
    Windows windows = Windows::work;
    std::uint64_t longest_window = UINT64_MAX;
    std::uint32_t inline_size = 512;
    LargeInline large_inline = LargeInline::refused;
    std::uint64_t longest_registration = UINT64_MAX;
    int scatter_entries = 32;
    std::uint32_t vendor = 0;  ///< Zero leaves Soft-RoCE's.
    bool shares_receives = true;
    bool has_atomics = true;
    /// Whether destroying a queue pair removes its completions from the queue.
    bool cleans_completions = false;
    /// An InfiniBand virtual function, whose IPoIB interface is in the second partition.
    bool is_virtual_infiniband = false;
    unsigned gigabits_per_second = 100;
    GpuMemory gpu_memory = GpuMemory::none;
};

std::span<const Profile> profiles();
/// Call it while no device is open. It exits on an unknown name, and resets device_log().
void use_profile(std::string_view name);
const Profile& current_profile();

/// What the devices of this process have been asked. Lock device_log_mutex() to use it while other threads
/// may.
struct DeviceLog {
    struct Registration {
        std::size_t size;
        unsigned access;
    };

    std::size_t firmware_commands = 0;
    std::size_t binds = 0, invalidations = 0;
    std::vector<Registration> registrations;
    std::size_t bytes_registered = 0;  ///< At present.
    std::size_t bytes_sent = 0, bytes_read = 0;
    std::map<std::uint32_t, std::size_t> bytes_written;  ///< By the number of the queue pair.
    unsigned partition_index = 0;                        ///< That of the last queue pair to be connected.

    /// Runs before memory is registered or deregistered, unlocked. It returns an errno to fail with, or 0.
    std::function<int(std::size_t size)> before_pinning;
    bool withholds_completions = false;
};

DeviceLog& device_log();
std::mutex& device_log_mutex();

}  // namespace belay::test
