// Paths that start with providers/ are in rdma-core, and those that start with drivers/ are in Linux.
#include "profiles/verbs/profile.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>

namespace belay::test {

namespace {

using Windows = Profile::Windows;
using LargeInline = Profile::LargeInline;

// ConnectX-7.
constexpr Profile mlx5{
    .name = "mlx5",
    .longest_window = std::uint64_t{1} << 31,  // providers/mlx5/qp.c: set_bind_wr
    .cleans_completions = true,                // providers/mlx5/cq.c: __mlx5_cq_clean
    .gigabits_per_second = 400,
    .gpu_memory = Profile::GpuMemory::dma_buf,  // providers/mlx5/verbs.c: mlx5_reg_dmabuf_mr
};

constexpr Profile as_virtual_infiniband(Profile profile, std::string_view name) {
    profile.name = name;
    profile.is_virtual_infiniband =
        true;  // providers/mlx5/verbs.c and libibverbs/man/ibv_modify_qp.3: GRH_REQUIRED
    profile.gpu_memory = Profile::GpuMemory::peer_memory;  // So that some profile has nvidia-peermem instead.
    return profile;
}

constexpr std::array all{
    mlx5,
    as_virtual_infiniband(mlx5, "mlx5_vf"),
    Profile{
        .name = "bnxt_re",
        // drivers/infiniband/hw/bnxt_re/ib_verbs.c sets the flags, and providers/bnxt_re/main.c has no
        // alloc_mw.
        .windows = Windows::advertised_only,
        .longest_registration = std::uint64_t{1} << 39,  // drivers/infiniband/hw/bnxt_re/bnxt_re.h
        .cleans_completions = true,                      // providers/bnxt_re/verbs.c: bnxt_re_cleanup_cq
    },
    // E810.
    Profile{
        .name = "irdma",
        .inline_size = 101,          // providers/irdma/user.h; uverbs.c refuses more
        .scatter_entries = 13,       // providers/irdma/user.h
        .shares_receives = false,    // providers/irdma/umain.c: IRDMA_FEATURE_SRQ is for later devices,
        .has_atomics = false,        // as is IRDMA_FEATURE_ATOMIC_OPS
        .cleans_completions = true,  // providers/irdma/uverbs.c: irdma_clean_cqes
    },
    Profile{
        .name = "hns",
        .windows = Windows::none,              // providers/hns/hns_roce_u.c has no alloc_mw
        .inline_size = 32,                     // providers/hns/hns_roce_u.h: HNS_ROCE_MAX_RC_INL_INN_SZ
        .large_inline = LargeInline::reduced,  // providers/hns/hns_roce_u_verbs.c: get_max_inline_data
        .cleans_completions = true,            // providers/hns/hns_roce_u_hw_v2.c: __hns_roce_v2_cq_clean
    },
    Profile{
        .name = "mana",
        // providers/mana/mana.c has alloc_mw, and is_opcode_supported in providers/mana/wr.c has no bind.
        .windows = Windows::made_but_not_bound,
        .inline_size = 0,
        .large_inline = LargeInline::ignored,  // Neither providers/mana/qp.c nor wr.c looks at it.
        .vendor = 0x1414,
        .shares_receives = false,  // providers/mana/mana.c has no create_srq
        .has_atomics = false,      // drivers/infiniband/hw/mana/main.c: mana_ib_query_device
    },
};

const Profile* chosen = nullptr;

}  // namespace

std::span<const Profile> profiles() { return all; }

void use_profile(std::string_view name) {
    const auto* found = std::ranges::find(all, name, &Profile::name);
    if (found == all.end()) {
        std::cerr << "BELAY_TEST_PROFILE: \"" << name << "\" is not one of";
        for (const Profile& profile : all) std::cerr << ' ' << profile.name;
        std::cerr << '\n';
        std::exit(EXIT_FAILURE);
    }
    chosen = found;
    device_log() = {};
}

const Profile& current_profile() {
    if (const char* name = std::getenv("BELAY_TEST_PROFILE"); chosen == nullptr)
        use_profile(name != nullptr ? name : "");
    return *chosen;
}

// These two are never destroyed, as threads of the library may outlast main().
DeviceLog& device_log() {
    static auto* const log = new DeviceLog;
    return *log;
}

std::mutex& device_log_mutex() {
    static auto* const mutex = new std::mutex;
    return *mutex;
}

}  // namespace belay::test
