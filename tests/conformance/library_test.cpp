// What only ucx and ofi have: a library underneath, with settings and limits of its own.

#include "support/fixture.hpp"

#include <unistd.h>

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
    if (variant.path == Path::checked) GTEST_SKIP() << "with any other path, this is another variant";
    set_both(&Options::path, Path::automatic);
    connect();
    const Buffer memory = server_worker->allocate(64);
    EXPECT_EQ(get(server.lend(memory)).native(), variant.rdma);
    const Loan loan = share(memory, {.path = Path::native});
    EXPECT_TRUE(loan.lease.native());
    get(client.write(patterned(*client_worker, 64, 1), loan.region));
    EXPECT_TRUE(has_pattern(memory.bytes(), 64, 1));
}

TEST_P(Library, ItIsOfTheVersionThatWasToBeTested) {
    const char* wanted = std::getenv("BELAY_TEST_LIBRARY_VERSION");
    if (wanted == nullptr) GTEST_SKIP() << "any version will do";
    // libfabric does not tell the third number.
    const std::string version(wanted);
    connect();
    EXPECT_TRUE(contains(client.info().reason, " " + version.substr(0, version.find('.', 2))));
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

// Another thread may be walking the array of variables at that moment, as every getenv() does.
TEST_P(Library, ASettingReachesTheEnvironmentWithoutChangingTheArrayThatOthersRead) {
    if (variant.transport != "ofi") GTEST_SKIP() << "only libfabric needs the environment";
    setenv("FI_BELAY_TEST_REPLACED", "old", 1);
    unsetenv("FI_BELAY_TEST_ADDED");
    char** const walked = environ;
    std::vector<char*> before{*walked};
    while (before.back() != nullptr) before.push_back(walked[before.size()]);

    client_options.ofi.settings.insert({{"BELAY_TEST_REPLACED", "new"}, {"FI_BELAY_TEST_ADDED", "too"}});
    connect();
    EXPECT_STREQ(std::getenv("FI_BELAY_TEST_REPLACED"), "new");
    EXPECT_STREQ(std::getenv("FI_BELAY_TEST_ADDED"), "too");
    EXPECT_TRUE(std::equal(before.begin(), before.end(), walked));
}

std::size_t resident_bytes() {
    std::size_t mapped_pages = 0, resident_pages = 0;
    std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
    return resident_pages * static_cast<std::size_t>(getpagesize());
}

TEST_P(Library, OnASharedEndpointAnotherConnectionTakesLittleMemory) {
    if (variant.name != "ofi_shared") GTEST_SKIP() << "it is about the pools of rxm";
    connect();
    const std::size_t before = resident_bytes();
    std::vector<Link> links(20);
    for (Link& made : links) EXPECT_TRUE(talks((made = link()).client, made.server));
    const std::size_t each_end = (std::max(resident_bytes(), before) - before) / (2 * links.size());
    RecordProperty("bytes", std::to_string(each_end));
    EXPECT_LT(each_end, mib);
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
