// What the tests of the transfer service share.
//
// BELAY_TEST_FABRIC_PROVIDERS, a list with commas, and BELAY_TEST_HOST say where they run.
#pragma once

#include "fabric/plain_client.hpp"
#include "support/checks.hpp"

#include <belay/fabric.hpp>

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace belay::fabric::test {

using namespace std::chrono_literals;
using belay::test::Check;
using belay::test::contains;
using belay::test::failed;
using belay::test::give_up;
using belay::test::kib;
using belay::test::mib;
using belay::test::pattern;
using belay::test::same;
using belay::test::throws;
using belay::test::Where;

/// How long anything that must happen is given.
inline constexpr Duration patience = 60s;

/// Gives up unless `condition` comes to hold.
void await_that(const std::function<bool()>& condition, Where where = Where::current());

/// Holds one of the service's threads until it is opened.
class Gate {
public:
    void pass() {
        reached_ = true;
        open_.wait(false);
    }
    void await_arrival() const {
        await_that([this] { return reached_.load(); });
    }
    void open() {
        open_ = true;
        open_.notify_all();
    }

private:
    std::atomic<bool> reached_ = false, open_ = false;
};

/// What has become of one context.
struct Fate {
    std::atomic<int> started{0}, destroyed{0};
};

/// A context that tells its fate. Its bytes are on the heap, where a sanitizer sees any late access.
class Blob {
public:
    /// A source with these bytes, or a destination of their size.
    explicit Blob(std::vector<std::byte> bytes, Fate* fate = nullptr)
        : bytes_(std::move(bytes)), fate_(fate) {}
    explicit Blob(std::size_t size, Fate* fate = nullptr) : Blob(std::vector<std::byte>(size), fate) {}

    std::span<const std::byte> source() { return destination(); }
    std::span<std::byte> destination() {
        if (fate_) ++fate_->started;
        return bytes_;
    }
    const std::vector<std::byte>& bytes() const { return bytes_; }

private:
    struct CountDestruction {
        void operator()(Fate* fate) const { ++fate->destroyed; }
    };

    std::vector<std::byte> bytes_;
    std::unique_ptr<Fate, CountDestruction> fate_;
};

/// A context that runs a function when its turn comes.
struct Hook {
    std::function<std::span<std::byte>()> supply;

    std::span<const std::byte> source() const { return supply(); }
    std::span<std::byte> destination() const { return supply(); }
};

/// A client as a service knows it.
struct Remote {
    ClientId id;
    Advertisement memory;

    Remote at(std::uint64_t offset) const { return {id, memory.at(offset)}; }
};

template <class Context>
Completion<Context> finish(Transfer<Context> transfer, Where where = Where::current()) {
    if (!transfer.wait_for(patience)) give_up("the transfer did not resolve", where);
    return transfer.wait();
}

template <class Context>
Check succeeds(Transfer<Context> transfer) {
    const Completion<Context> done = finish(std::move(transfer));
    if (!done.outcome) return testing::AssertionFailure() << done.outcome.error().message();
    return done.context ? testing::AssertionSuccess() : testing::AssertionFailure() << "it has no context";
}

/// A service, which starts on first use with `options` as they are by then, and its clients.
class Rig {
public:
    explicit Rig(const std::string& provider);

    Options options;
    /// For contexts, which they outlive.
    std::array<Fate, 16> fates;

    bool on_verbs() const { return options.endpoint.provider.starts_with("verbs"); }
    bool has_ip_addresses() const {
        return options.endpoint.provider != "efa" && options.endpoint.provider != "cxi";
    }
    bool on_device() const { return on_verbs() || !has_ip_addresses(); }
    Service& service();
    void destroy_service() { service_.reset(); }

    /// Adds the owner of `memory` as a new client.
    Remote add(const Advertisement& memory);
    /// The same, after a transfer that sets the connection up.
    Remote connect(const Advertisement& memory);
    /// A new Target in this process, with all of `memory` exposed.
    Remote connect(const Buffer& memory, Access access = Access::read_write);

    template <class Context>
    Transfer<Context> write(const Remote& to, Context context, RequestOptions extras = {}) {
        return service().transfer(
            Request(to.id, to.memory, Direction::to_client, std::move(context), extras));
    }
    template <class Context>
    Transfer<Context> read(const Remote& from, Context context, RequestOptions extras = {}) {
        return service().transfer(
            Request(from.id, from.memory, Direction::from_client, std::move(context), extras));
    }
    /// Whether a pattern can be written to `client` and read back.
    Check round_trip(const Remote& client, std::size_t size = 4 * kib);

private:
    std::array<std::byte, 1> scratch_{};
    std::vector<std::unique_ptr<Target>> targets_;
    std::unique_ptr<Service> service_;
    ClientId last_id_ = 0;
    std::uint64_t last_seed_ = 0;
};

std::vector<std::string> providers_under_test();
std::string provider_test_name(const testing::TestParamInfo<std::string>& info);

/// Runs once, on the first provider.
class OnOneProvider : public testing::Test, public Rig {
protected:
    OnOneProvider() : Rig(providers_under_test().front()) {}
};

/// Runs on each provider.
class OnEachProvider : public testing::TestWithParam<std::string>, public Rig {
protected:
    OnEachProvider() : Rig(GetParam()) {}
};

#define BELAY_ON_EACH_PROVIDER(suite) \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(providers_under_test()), provider_test_name)

}  // namespace belay::fabric::test
