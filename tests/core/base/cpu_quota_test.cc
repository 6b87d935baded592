#include "core/base/cpu_quota.h"

#include <map>

#include "tests/support.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

class CpuQuotaTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  const fs::path& RootWith(const std::map<std::string, std::string>& files) {
    for (const auto& [name, text] : files) {
      fs::create_directories((root_ / name).parent_path());
      std::ofstream(root_ / name) << text;
    }
    return root_;
  }

 private:
  const fs::path root_ = testing::TempDir() + "lengthwise-root-" + std::to_string(getpid());
};

TEST_F(CpuQuotaTest, NoLimitIsNoQuota) {
  EXPECT_EQ(CpuQuota(RootWith({{"sys/fs/cgroup/cpu.max", "max 100000\n"}})), std::nullopt);
}

TEST_F(CpuQuotaTest, TheTightestGroupAboveTheProcessCounts) {
  EXPECT_EQ(CpuQuota(RootWith({{"proc/self/cgroup", "0::/pod/container\n"},
                               {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                               {"sys/fs/cgroup/pod/container/cpu.max", "800000 100000\n"},
                               {"sys/fs/cgroup/other/cpu.max", "1000 100000\n"}})),
            2.5);
}

TEST_F(CpuQuotaTest, ReadsVersionOne) {
  EXPECT_EQ(CpuQuota(RootWith({{"proc/self/cgroup", "5:memory:/x\n4:cpu,cpuacct:/job\n"},
                               {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                               {"sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "300000\n"},
                               {"sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n"}})),
            3);
}

TEST_F(CpuQuotaTest, ThreadsRoundDownButNotToZero) {
  EXPECT_EQ(UsableCores(RootWith({{"sys/fs/cgroup/cpu.max", "190000 100000\n"}})), 1);
  EXPECT_EQ(UsableCores(RootWith({{"sys/fs/cgroup/cpu.max", "20000 100000\n"}})), 1);
}

}  // namespace
}  // namespace lengthwise
