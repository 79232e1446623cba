// The pool within a container's memory limit. All but the last test read made-up files, through
// stand_ins.cpp.

#include "sites/site.hpp"
#include "support/process.hpp"

#include <sys/mount.h>
#include <sys/sysinfo.h>
#include <unistd.h>

namespace belay::test {
namespace {

class Cgroup : public testing::Test {
protected:
    ~Cgroup() override { std::filesystem::remove_all(root); }

    void put(const std::string& file, const std::string& contents) const {
        write_file(root + "/" + file, contents + "\n");
    }
    void put(const std::string& file, std::size_t bytes) const { put(file, std::to_string(bytes)); }
    /// Says that the process is in `groups`, and that the tree from `top` down is mounted at `folder`.
    void mount_at(const std::string& groups, const std::string& top, const std::string& type,
                  const std::string& folder = "cg") const {
        put("proc/self/cgroup", groups);
        put("proc/self/mountinfo", "20 1 0:1 / / rw - ext4 /dev/root rw\n21 20 0:2 / " + root +
                                       "/cpu rw - cgroup cgroup rw,cpu\n22 20 0:3 " + top + " " + root + "/" +
                                       folder + " rw shared:4 - " + type);
    }
    static Check is_limited_to(std::size_t limit) {
        Worker worker;
        worker.allocate(limit);
        return throws([&] { worker.allocate(limit + 1); },
                      {Errc::out_of_memory, "cgroup whose memory limit is " + std::to_string(limit)});
    }
    static void allocate_much() { Worker().allocate(512 * mib); }

    const std::string version_1 = "cgroup cgroup rw,memory",
                      version_2 = "cgroup2 cgroup2 rw,memory_recursiveprot";
    const std::string root = testing::TempDir() + "belay-cgroup-" + std::to_string(::getpid());
    const Variable stand_in{"BELAY_TEST_ROOT", root};
};

TEST_F(Cgroup, AContainerSeesItsOwnGroupAsTheRoot) {
    mount_at("0::/", "/", version_2);
    put("cg/memory.max", 64 * mib);
    put("cg/memory.swap.max", 0);
    EXPECT_TRUE(is_limited_to(64 * mib));
}

TEST_F(Cgroup, TheTightestOfTheGroupsAboveCounts) {
    mount_at("0::/pods/pod/box", "/", version_2);
    put("cg/pods/memory.max", 128 * mib);
    put("cg/pods/memory.swap.max", 0);
    put("cg/pods/pod/memory.max", 32 * mib);
    put("cg/pods/pod/box/memory.max", "max");
    put("cg/pods/other/memory.max", 16 * mib);
    EXPECT_TRUE(is_limited_to(32 * mib));
}

TEST_F(Cgroup, AMountMayShowPartOfTheTreeAndHaveOddNames) {
    mount_at("0::/a\\x2db/box:1", "/a\\134x2db", version_2, "c\\040g");
    put("c g/box:1/memory.max", 48 * mib);
    put("c g/memory.swap.max", 0);
    EXPECT_TRUE(is_limited_to(48 * mib));
}

TEST_F(Cgroup, Version1CountsTheGroupsThatAContainerCannotSee) {
    mount_at("5:cpu:/other\n4:blkio,memory:/docker/box\n0::/", "/docker/box", version_1);
    put("cg/memory.limit_in_bytes", 96 * mib);
    put("cg/memory.memsw.limit_in_bytes", 96 * mib);
    EXPECT_TRUE(is_limited_to(96 * mib));
    put("cg/memory.stat",
        "cache 0\nhierarchical_memory_limit 41943040\nhierarchical_memsw_limit 41943040\ntotal_rss 1");
    EXPECT_TRUE(is_limited_to(40 * mib));
}

TEST_F(Cgroup, SwapCountsOnlyAsFarAsTheMachineHasIt) {
    struct sysinfo system{};
    ASSERT_EQ(::sysinfo(&system), 0);
    mount_at("0::/", "/", version_2);
    put("cg/memory.max", 64 * mib);
    put("cg/memory.swap.max", 2 * mib);
    EXPECT_TRUE(is_limited_to(system.totalswap == 0 ? 64 * mib : 66 * mib));
}

TEST_F(Cgroup, WhatIsUnlimitedUnreadableOrAnothersLimitsNothing) {
    mount_at("0::/", "/", version_2);
    put("cg/memory.swap.max", 0);
    for (const char* limit : {"max", "", "junk", "99999999999999999999999"}) {
        put("cg/memory.max", limit);
        EXPECT_NO_THROW(allocate_much()) << limit;
    }
    put("cg/memory.max", 64 * mib);
    for (const auto& [group, top] :
         {std::pair("0::/ours", "/theirs"), {"0::/../ours", "/"}, {"", "/"}, {"junk", "/"}}) {
        mount_at(group, top, version_2);
        EXPECT_NO_THROW(allocate_much()) << group;
    }
    mount_at("4:memory:/", "/", version_1);
    put("cg/memory.limit_in_bytes", "9223372036854771712");
    EXPECT_NO_THROW(allocate_much());
}

TEST_F(Cgroup, ARealNestedLimitIsAnErrorAndNotAKill) {
    if (!may_configure_kernel()) GTEST_SKIP() << "it makes cgroups, and so needs BELAY_TEST_THROWAWAY";
    const std::string tree = "/sys/fs/cgroup";
    ASSERT_TRUE(std::filesystem::exists(tree + "/cgroup.procs") ||
                ::mount("none", tree.c_str(), "cgroup2", 0, nullptr) == 0);
    write_file(tree + "/cgroup.subtree_control", "+memory");
    write_file(tree + "/belay/memory.max", std::to_string(64 * mib));
    const Process child([&] {
        write_file(tree + "/belay/inner/cgroup.procs", "0");
        EXPECT_TRUE(is_limited_to(64 * mib));
    });
    EXPECT_EQ(exit_status_of(child), 0);
}

}  // namespace
}  // namespace belay::test
