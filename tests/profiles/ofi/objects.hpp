// What is behind each of libfabric's handles. A domain's lock guards all that is in the domain.
#pragma once

#include "profiles/ofi/profile.hpp"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace belay::test::profile {

enum class Model { efa, efa_direct, cxi };

/// It is random, and as long as EFA's.
using Address = std::array<char, 32>;

struct Fabric : fid_fabric {
    Model model;
};

struct Domain;
struct Endpoint;

struct Region : fid_mr {
    Domain* domain;
    std::span<char> memory;
    std::uint64_t access;
    Endpoint* bound = nullptr;
    bool enabled = false;
    char* bytes = memory.data();  ///< Where the device finds them, which for a GPU is not at their address.
};

/// Returns where the stand-in for CUDA keeps the bytes of an address. It is null without the stand-in.
using FindGpuBytes = void* (*)(void*);
FindGpuBytes find_gpu_bytes();

/// In one of Slingshot's cached keys, the other bits are an address.
constexpr std::uint64_t cached_key_bit = std::uint64_t{1} << 62;

struct Domain : fid_domain {
    /// Puts the writes that the device still holds in memory.
    void place_writes() {
        for (const auto& [destination, bytes] : unplaced) bytes.copy(destination, bytes.size());
        unplaced.clear();
    }

    Model model;
    bool needs_descriptors;
    std::mutex mutex;
    std::multimap<std::uint64_t, Region*> regions;
    std::uint64_t last_key = 0;
    bool caches_keys = false, reuses_keys = false;
    std::vector<std::pair<char*, std::string>> unplaced;
};

struct AddressVector : fid_av {
    Domain* domain;
    std::vector<Address> addresses;
};

struct EventQueue : fid_eq {
    std::atomic<int> errors = 0;
};

struct CompletionQueue : fid_cq {
    void add(const fi_cq_err_entry& entry);

    Domain* domain;
    fi_cq_format format;
    Endpoint* endpoint = nullptr;
    std::deque<fi_cq_err_entry> done, failed;
    std::minstd_rand chance;
    int fd = -1;
    bool armed = false;
};

/// Returns the object behind a handle.
template <class Object, class Handle>
Object& as(Handle* handle) {
    return *reinterpret_cast<Object*>(handle);
}

template <class Object>
int destroy(fid* handle) {
    delete &as<Object>(handle);
    return 0;
}

/// Returns a table of functions, of which `fill` has set some.
template <class Table, class Fill>
Table* table(Fill fill) {
    static Table filled = [&] {
        Table made{};
        made.size = sizeof made;
        fill(made);
        return made;
    }();
    return &filled;
}

int open_fabric(Model model, fid_fabric** made);
int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** made, void* context);

}  // namespace belay::test::profile
