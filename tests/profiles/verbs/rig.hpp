#pragma once

#include "profiles/verbs/profile.hpp"
#include "support/fixture.hpp"

#include <sys/mman.h>

namespace belay::test {

/// Two workers on verbs, under a profile.
class Profiled : public Fixture {
public:
    explicit Profiled(std::string_view profile) : Fixture({"verbs", "verbs", Path::automatic, true}) {
        use_profile(profile);
    }

protected:
    static constexpr std::uint8_t canary = 0xca;

    template <class T>
    void set_verbs(T VerbsOptions::* option, std::type_identity_t<T> value) {
        client_options.verbs.*option = server_options.verbs.*option = value;
    }
    static DeviceLog logged() {
        const std::lock_guard lock(device_log_mutex());
        return device_log();
    }
    /// Address space that has no pages until they are touched.
    static Buffer reserved(std::size_t size) {
        void* start =
            ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED) give_up("there is not that much address space");
        return Buffer::adopt({static_cast<std::byte*>(start), size},
                             std::shared_ptr<void>(start, [size](void* mapped) { ::munmap(mapped, size); }));
    }
    Check brings(Operation<Message> receive, std::size_t size, std::uint64_t seed) {
        const Message message = get(std::move(receive));
        return has_pattern(message.bytes(), size, seed);
    }
    /// Whether the client can write the first `size` bytes of a loan of `memory`.
    Check lands(const Loan& loan, const Buffer& memory, std::size_t size, std::uint64_t seed) {
        get(client.write(patterned(*client_worker, size, seed), loan.region));
        return has_pattern(memory.slice(0, size).bytes(), size, seed);
    }
};

class OnMlx5 : public Profiled {
public:
    OnMlx5() : Profiled("mlx5") {}
};

/// It has no windows.
class OnBnxt : public Profiled {
public:
    OnBnxt() : Profiled("bnxt_re") {}
};

class OnEachProfile : public testing::WithParamInterface<Profile>, public Profiled {
public:
    OnEachProfile() : Profiled(GetParam().name) {}
};

inline void PrintTo(const Profile& profile, std::ostream* out) { *out << profile.name; }

}  // namespace belay::test

#define BELAY_ON_EACH_PROFILE(Suite)                                                           \
    INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(profiles().begin(), profiles().end()), \
                             testing::PrintToStringParamName())
