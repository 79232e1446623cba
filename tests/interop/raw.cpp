#include "interop/raw.hpp"

namespace belay::test {

namespace {

using Place = std::pair<verbs::DeviceInfo, verbs::GidInfo>;

std::optional<Place> place_of(const std::string& host) {
    for (const verbs::DeviceInfo& device : verbs::devices()) {
        for (const verbs::PortInfo& port : device.ports) {
            for (const verbs::GidInfo& gid : port.gids) {
                if (gid.address == "::ffff:" + host && gid.type == verbs::GidType::roce_v2)
                    return Place{device, gid};
            }
        }
    }
    return std::nullopt;
}

}  // namespace

void Raw::SetUp() {
    static const std::optional<Place> place = place_of(test_host());
    ASSERT_TRUE(place) << "BELAY_TEST_HOST must be the IPv4 address of a RoCE device";
    std::tie(device, gid) = *place;
    client_options.verbs.device = server_options.verbs.device = device.name;
}

void Raw::TearDown() {
    near.abort();
    far.abort();
    near = far = {};
    door = {};
    Fixture::TearDown();
}

void Raw::listen_raw() {
    start();
    if (!door) door = verbs::listen(*server_worker, host_port(test_host(), 0));
}

void Raw::join() {
    listen_raw();
    Operation<verbs::Connection> connecting = verbs::connect(*client_worker, door.address());
    far = get(door.next_request());
    get(far.accept());
    near = get(std::move(connecting));
}

void Raw::join_by_hand() {
    start();
    near = verbs::open(*client_worker);
    far = verbs::open(*server_worker);
    near.connect_to(far.endpoint());
    far.connect_to(near.endpoint());
}

verbs::Received Raw::next_at(verbs::Connection& end, std::size_t size) {
    end.post_receive(adopted(size));
    return get(end.receive());
}

}  // namespace belay::test
