#include "support/variant.hpp"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <sstream>

namespace belay::test {

namespace {

std::string environment(const char* name, const char* fallback) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0' ? value : fallback;
}

Variant in_simulation(std::string name, SimulationOptions options) {
    return {.name = std::move(name), .transport = "sim", .simulation = options};
}

}  // namespace

bool testing_gpu_memory() { return environment("BELAY_TEST_MEMORY", "host") == "cuda"; }

Options Variant::options() const {
    Options options;
    options.path = path;
    options.verbs.memory_windows = memory_windows;
    options.verbs.shared_keys = shared_keys;
    options.verbs.queue_pairs = striped ? 3 : 1;
    options.verbs.relaxed_ordering = striped;
    if (all_devices) options.verbs.devices = {"all"};
    options.ofi.provider = provider;
    // Fewer receive buffers make an endpoint of rxm quicker to open.
    if (provider == "tcp;ofi_rxm") options.ofi.settings = {{"FI_OFI_RXM_MSG_RX_SIZE", "128"}};
    if (rdma) {
        // What each library needs on Soft-RoCE.
        options.ucx.settings = {{"UD_ETH_DGID_CHECK", "n"}};
        options.ofi.settings = {{"FI_UNIVERSE_SIZE", "16"}};
    }
    return options;
}

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }

std::vector<Variant> variants() {
    const std::vector<Variant> known = {
        {"shm", "shm"},
        {"shm_checked", "shm", Path::checked},
        {"tcp", "tcp"},
        {"ucx", "ucx"},
        {"ucx_native", "ucx", Path::native},
        {"ofi", "ofi"},
        {"ofi_native", "ofi", Path::native},
        {"ofi_shared", "ofi", Path::checked, false, true, "tcp;ofi_rxm"},
        // These two need the library of tests/profiles/ofi to be preloaded.
        {"ofi_efa", "ofi", Path::automatic, true, true, "efa"},
        {"ofi_cxi", "ofi", Path::automatic, true, true, "cxi"},
        // It has atomics, and like EFA no descriptor to sleep on.
        {"ofi_rxd", "ofi", Path::native, false, true, "udp;ofi_rxd"},
        {"verbs", "verbs", Path::automatic, true},
        {"verbs_checked", "verbs", Path::checked, true},
        {"verbs_no_windows", "verbs", Path::automatic, true, false},
        {.name = "verbs_shared_keys",
         .transport = "verbs",
         .rdma = true,
         .memory_windows = false,
         .shared_keys = true},
        {.name = "verbs_striped", .transport = "verbs", .rdma = true, .striped = true},
        {.name = "verbs_rails", .transport = "verbs", .rdma = true, .all_devices = true},
        {.name = "verbs_staged", .transport = "verbs", .rdma = true, .gpu_unreachable = true},
        {"ucx_rdma", "ucx", Path::automatic, true},
        {"ofi_rdma", "ofi", Path::automatic, true},
        in_simulation("sim", {.reordering = 0}),
        in_simulation("sim_reordering", {.reordering = 1}),
        in_simulation("sim_slow_to_quiesce", {.quiesce_time = std::chrono::milliseconds(20)}),
        in_simulation("sim_rails", {.rails = 3}),
    };
    std::vector<Variant> chosen;
    std::istringstream names(environment("BELAY_TEST_TRANSPORTS", BELAY_USUAL_VARIANTS));
    for (std::string name; std::getline(names, name, ',');) {
        const auto found = std::ranges::find(known, name, &Variant::name);
        if (found == known.end()) {
            std::cerr << "BELAY_TEST_TRANSPORTS: \"" << name << "\" is not one of";
            for (const Variant& variant : known) std::cerr << ' ' << variant.name;
            std::cerr << '\n';
            std::exit(EXIT_FAILURE);
        }
        chosen.push_back(*found);
    }
    return chosen;
}

std::string test_host() { return environment("BELAY_TEST_HOST", "127.0.0.1"); }

}  // namespace belay::test
