#include "os/cpus.hpp"

#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <thread>

namespace statedict::detail {
namespace {

// Version 2 has "QUOTA PERIOD" in one file, and version 1 has a file for each. Without a quota, it
// is "max" or -1.
std::optional<unsigned> quota_of_group(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (!(quota > 0 && period > 0)) return std::nullopt;
  return static_cast<unsigned>(std::min(std::ceil(quota / period), 1e6));
}

unsigned permitted_cpus() {
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return static_cast<unsigned>(CPU_COUNT(&cpus));
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace

std::optional<unsigned> cpu_quota(const std::filesystem::path& root) {
  std::optional<unsigned> least;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is "ID:CONTROLLERS:PATH". Version 2 names no controllers.
  for (std::string line; std::getline(groups, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos) {
      continue;
    }
    // Every group above ours limits it too, and a container may see only the topmost.
    const std::filesystem::path mount = root / "sys/fs/cgroup" / controllers;
    std::filesystem::path group = std::filesystem::path(line.substr(second + 1)).relative_path();
    for (;; group = group.parent_path()) {
      if (const auto quota = quota_of_group(mount / group)) {
        least = std::min(*quota, least.value_or(*quota));
      }
      if (group.empty()) break;
    }
  }
  return least;
}

unsigned usable_cpus() {
  // Reading the quota takes several files, and it seldom changes.
  static const std::optional<unsigned> quota = cpu_quota();
  return std::min(permitted_cpus(), quota.value_or(~0U));
}

}  // namespace statedict::detail
