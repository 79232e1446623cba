// What only ucx and ofi have: a library underneath, with settings and limits of its own.

#include "support/fixture.hpp"

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

namespace belay::test {
namespace {

class Library : public Conformance {
protected:
    void SetUp() override {
        if (!variant.on_library()) GTEST_SKIP() << "this transport uses no library";
    }

    Check cannot_connect(const Expected& expected) {
        listen();
        const Check check = fails(client_worker->connect(listener.address()), expected);
        wind_down();
        client_options = variant.options();
        return check;
    }
};
BELAY_ON_EVERY_VARIANT(Library);

// As the kernel prints them, in hex.
std::set<std::string> local_addresses_of_own_tcp_sockets() {
    std::set<std::string> inodes, addresses;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code ignored;
        inodes.insert(std::filesystem::read_symlink(entry.path(), ignored).string());
    }
    for (const char* table : {"/proc/self/net/tcp", "/proc/self/net/tcp6"}) {
        std::ifstream lines(table);
        for (std::string line; std::getline(lines, line);) {
            std::istringstream words(line);
            std::array<std::string, 10> fields;
            for (std::string& field : fields) words >> field;
            if (inodes.contains("socket:[" + fields[9] + "]"))
                addresses.insert(fields[1].substr(0, fields[1].find(':')));
        }
    }
    return addresses;
}

TEST_P(Library, ItStaysOnTheHandshakesInterface) {
    const std::set<std::string> inherited = local_addresses_of_own_tcp_sockets();
    connect();
    EXPECT_TRUE(still_connected());
    std::set<std::string> addresses = local_addresses_of_own_tcp_sockets();
    ASSERT_FALSE(addresses.empty());
    for (const std::string& address : inherited) addresses.erase(address);
    EXPECT_LE(addresses.size(), 1U);
}

TEST_P(Library, NativeIsTheDefaultOnlyOnADeviceAndElsewhereIsThereForTheAsking) {
    set_both(&Options::path, Path::automatic);
    connect();
    const Buffer memory = server_worker->allocate(64);
    EXPECT_EQ(get(server.lend(memory)).native(), variant.rdma);
    const Loan loan = share(memory, {.path = Path::native});
    EXPECT_TRUE(loan.lease.native());
    get(client.write(patterned(*client_worker, 64, 1), loan.region));
    EXPECT_TRUE(has_pattern(memory.bytes(), 64, 1));
}

TEST_P(Library, WhatCannotBeFencedIsRefusedWithTheReason) {
    client_options.ofi.provider = "shm";
    client_options.ucx.settings["SHM_DEVICES"] = "all";
    EXPECT_TRUE(cannot_connect({Errc::unsupported, "use shm://"}));
}

TEST_P(Library, ADeviceOrProviderThatIsNotThereIsNamed) {
    client_options.ucx.devices = client_options.ofi.domain = "absent0";
    EXPECT_TRUE(cannot_connect({Errc::unsupported, "absent0"}));
    if (variant.transport != "ofi") return;
    client_options.ofi.provider = "absent";
    EXPECT_TRUE(cannot_connect({Errc::unsupported, "named absent"}));
}

TEST_P(Library, ABadSettingIsNamed) {
    client_options.ucx.settings["NO_SUCH=SETTING"] = client_options.ofi.settings["NO_SUCH=SETTING"] = "1";
    EXPECT_TRUE(cannot_connect({Errc::invalid_argument, "NO_SUCH=SETTING"}));
}

TEST_P(Library, EndsWithDifferentProvidersSayWhichEachHas) {
    if (variant.name != "ofi") GTEST_SKIP() << "it needs two providers at one address";
    client_options.ofi.provider = "tcp;ofi_rxm";
    EXPECT_TRUE(cannot_connect({Errc::unsupported, "over tcp;ofi_rxm"}));
}

TEST_P(Library, AListenerWithoutASchemeTakesItFromAnotherHostOnlyWithASecret) {
    if (variant.rdma) GTEST_SKIP() << "it needs a second address, as loopback has";
    for (const char* secret : {"", "shared"}) {
        set_both(&Options::secret, secret);
        start();
        // A client's own address is 127.0.0.1, whichever of loopback's it calls.
        listener = server_worker->listen("127.0.0.2:0");
        const Result<Connection> result =
            finish(client_worker->connect(variant.transport + "://" + listener.address()));
        EXPECT_TRUE(*secret != '\0' ? Check(static_cast<bool>(result))
                                    : failed(result, {Errc::unsupported, "or it has a secret"}));
        if (result) Connection(*result).abort();
        listener = {};
        client_worker.reset();
        server_worker.reset();
    }
}

}  // namespace
}  // namespace belay::test
