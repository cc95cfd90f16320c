#include "os/cpus.hpp"

#include <gtest/gtest.h>

#include "support/files.hpp"

namespace statedict::test {
namespace {

std::optional<unsigned> quota_with(
    std::initializer_list<std::pair<std::string, std::string>> files) {
  const TempFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, text);
  }
  return detail::cpu_quota(root.path());
}

TEST(Cpus, TheTightestQuotaOfAnyGroupAboveCounts) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/job\n"},
                        {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/pod/job/cpu.max", "max 100000\n"}}),
            3);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:memory:/a\n4:cpu,cpuacct:/unseen\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
            1);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}),
            std::nullopt);
}

}  // namespace
}  // namespace statedict::test
