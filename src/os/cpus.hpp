// How many threads are worth starting.
#pragma once

#include <filesystem>
#include <optional>

namespace statedict::detail {

/// The CPUs that this process may run on, or fewer if its container has a quota.
unsigned usable_cpus();

/// The CPUs' worth of time that Linux's control groups allow this process, rounded up. Nullopt if
/// there is no quota. `root` is where /proc and /sys lie.
std::optional<unsigned> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace statedict::detail
