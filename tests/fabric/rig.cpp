#include "fabric/rig.hpp"

#include "support/variant.hpp"

#include <rdma/fabric.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <sstream>
#include <thread>

namespace belay::fabric::test {

namespace {
std::atomic<bool> net_provider_used = false;
}  // namespace

// The net provider of libfabric 1.17 leaks a little with each endpoint. With the others, a leak would be
// ours.
// NOLINTNEXTLINE(readability-identifier-naming): LeakSanitizer's name, which it calls at exit.
extern "C" const char* __lsan_default_suppressions() { return net_provider_used ? "leak:libfabric.so" : ""; }

void await_that(const std::function<bool()>& condition, Where where) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) give_up("it did not happen", where);
        std::this_thread::sleep_for(200us);
    }
}

Rig::Rig(const std::string& provider) {
    if (provider == "net") net_provider_used = true;
    options.endpoint = {.provider = provider, .bind_address = belay::test::test_host()};
    if (!has_ip_addresses()) options.endpoint.bind_address = {};
    options.cache_on_devices = true;
    options.peer_timeout = patience;
    options.cache_entries = 0;  // a Blob frees its memory without invalidating it
}

Service& Rig::service() {
    if (!service_) service_ = std::make_unique<Service>(options);
    return *service_;
}

Remote Rig::add(const Advertisement& memory) {
    service().add_peer(++last_id_, memory.address);
    return {last_id_, memory};
}

Remote Rig::connect(const Advertisement& memory) {
    const Remote client = add(memory);
    const Hook into_scratch{[this] { return std::span<std::byte>(scratch_); }};
    // On a busy machine, connecting may take longer than a test's short peer_timeout.
    await_that([&] { return finish(read(client, into_scratch)).outcome.has_value(); });
    service().invalidate(scratch_);
    return client;
}

Remote Rig::connect(const Buffer& memory, Access access) {
    Target& target = *targets_.emplace_back(std::make_unique<Target>(options.endpoint));
    target.add_peer(service().local_address());
    return connect(target.expose(memory, access));
}

Check Rig::round_trip(const Remote& client, std::size_t size) {
    const std::vector<std::byte> bytes = pattern(size, ++last_seed_);
    if (Check written = succeeds(write(client, Blob(bytes))); !written) return written;
    const Completion<Blob> back = finish(read(client, Blob(size)));
    if (!back.outcome) return testing::AssertionFailure() << back.outcome.error().message();
    return same(back.context->bytes(), bytes);
}

std::vector<std::string> providers_under_test() {
    const char* chosen = std::getenv("BELAY_TEST_FABRIC_PROVIDERS");
    // The native TCP provider was renamed from net to tcp in libfabric 1.18.
    const bool renamed = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 18);
    std::istringstream list(chosen != nullptr ? chosen : renamed ? "tcp;ofi_rxm,tcp" : "tcp;ofi_rxm,net");
    std::vector<std::string> providers;
    for (std::string provider; std::getline(list, provider, ',');) providers.push_back(provider);
    return providers;
}

std::string provider_test_name(const testing::TestParamInfo<std::string>& info) {
    std::string name = info.param;
    std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
    return name;
}

}  // namespace belay::fabric::test
