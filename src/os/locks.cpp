// What every system does alike.
#include "os/locks.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "os/atomic_file.hpp"

namespace statedict::detail {

LockFile::LockFile(std::filesystem::path path, const std::function<void()>& while_waiting)
    : path_(std::move(path)) {
  constexpr std::chrono::microseconds kLongestPause(20'000);
  std::chrono::microseconds pause(100);
  while (true) {
    const Attempt attempt = try_lock();
    if (attempt == Attempt::no_locks) return;
    // The last holder removes the file before it lets go, and a lock on that one means nothing.
    if (attempt == Attempt::locked && is_named(file_, path_)) return;
    if (attempt != Attempt::busy) continue;
    if (while_waiting) while_waiting();
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, kLongestPause);
  }
}

LockFile::~LockFile() {
  if (!keep_) remove_file(path_);
  unlock(file_);
}

}  // namespace statedict::detail
