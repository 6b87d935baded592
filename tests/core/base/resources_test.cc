#include "core/base/resources.h"

#include <map>

#include "tests/support.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

class ResourcesTest : public testing::Test {
 protected:
  const fs::path& RootWith(const std::map<std::string, std::string>& files) {
    for (const auto& [name, text] : files) root_.Write(name, text);
    return root_.path();
  }

 private:
  TestFolder root_;
};

TEST_F(ResourcesTest, NoLimitIsNoQuota) {
  EXPECT_EQ(CpuQuota(RootWith({{"sys/fs/cgroup/cpu.max", "max 100000\n"}})), std::nullopt);
}

TEST_F(ResourcesTest, TheTightestGroupAboveTheProcessCounts) {
  EXPECT_EQ(CpuQuota(RootWith({{"proc/self/cgroup", "0::/pod/container\n"},
                               {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                               {"sys/fs/cgroup/pod/container/cpu.max", "800000 100000\n"},
                               {"sys/fs/cgroup/other/cpu.max", "1000 100000\n"}})),
            2.5);
}

TEST_F(ResourcesTest, ReadsVersionOne) {
  EXPECT_EQ(CpuQuota(RootWith({{"proc/self/cgroup", "5:memory:/x\n4:cpu,cpuacct:/job\n"},
                               {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                               {"sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "300000\n"},
                               {"sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n"}})),
            3);
}

TEST_F(ResourcesTest, ThreadsRoundDownButNotToZero) {
  EXPECT_EQ(UsableCores(RootWith({{"sys/fs/cgroup/cpu.max", "190000 100000\n"}})), 1);
  EXPECT_EQ(UsableCores(RootWith({{"sys/fs/cgroup/cpu.max", "20000 100000\n"}})), 1);
}

TEST_F(ResourcesTest, MemoryIsTheTightestLimitAboveTheProcess) {
  EXPECT_EQ(UsableMemory(RootWith({{"proc/self/cgroup", "0::/pod/container\n"},
                                   {"sys/fs/cgroup/pod/memory.max", "1048576\n"},
                                   {"sys/fs/cgroup/pod/container/memory.max", "max\n"}})),
            1 << 20);
}

TEST_F(ResourcesTest, MemoryStopsWhereThrottlingBegins) {
  EXPECT_EQ(UsableMemory(RootWith({{"sys/fs/cgroup/memory.max", "2097152\n"},
                                   {"sys/fs/cgroup/memory.high", "1048576\n"}})),
            1 << 20);
}

}  // namespace
}  // namespace lengthwise
