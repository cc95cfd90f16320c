// What lets both sides of a fork go on using a shared channel, whatever other threads were doing.
#pragma once

#include <cstdint>
#include <mutex>

namespace statedict::detail {

/// Guards what the process keeps of all its shared channels. A fork waits for it, so that a child
/// never inherits it locked. Hold it only briefly.
[[nodiscard]] std::unique_lock<std::mutex> lock_channels();

/// It rises just before a fork, and on both sides just after, once `lock_channels` has been called.
std::uint64_t fork_count();

}  // namespace statedict::detail
