#pragma once

#include "support/fixture.hpp"

#include <belay/verbs.hpp>

namespace belay::test {

/// Raw connections on the device that has BELAY_TEST_HOST. `near` is the client's end, and `far` the
/// server's.
class Raw : public Fixture {
public:
    Raw() : Fixture({"verbs", "verbs", Path::automatic, true}) {}

protected:
    void SetUp() override;
    void TearDown() override;

    void listen_raw();
    /// Through librdmacm.
    void join();
    void join_by_hand();
    /// The next arrival, which gets a buffer of `size` bytes.
    verbs::Received next_at(verbs::Connection& end, std::size_t size = 64);

    /// The device and the GID that have BELAY_TEST_HOST.
    verbs::DeviceInfo device;
    verbs::GidInfo gid;
    verbs::Listener door;
    verbs::Connection near, far;
};

inline Bytes bytes_in(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string text_in(Bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace belay::test
