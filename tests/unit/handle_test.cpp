#include "runtime/handle.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

namespace belay::detail {
namespace {

struct CountsDrops final : RefCounted {
    void on_handle_dropped() noexcept { ++drops; }
    int drops = 0;
};

TEST(Handle, TellsItsObjectOfTheLastDropButNotInAForkedChild) {
    const auto object = make_ref<CountsDrops>();
    Ref<RefCounted> handle = make_ref<Handle<CountsDrops>>(object), copy = handle;
    handle = {};
    EXPECT_EQ(Handle<CountsDrops>::get(handle), nullptr);
    EXPECT_EQ(Handle<CountsDrops>::get(copy)->drops, 0);

    forks_made();  // The first call installs the fork handlers, as making a worker does.
    const pid_t child = ::fork();
    copy = {};
    if (child == 0) ::_exit(object->drops);
    int status = -1;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(object->drops, 1);
}

}  // namespace
}  // namespace belay::detail
