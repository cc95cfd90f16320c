#include "channel/forks.hpp"

#include <atomic>

#include "os/process.hpp"

namespace statedict::detail {
namespace {

std::mutex channels_mutex;
std::atomic<std::uint64_t> forks_seen = 0;

void before_fork() {
  channels_mutex.lock();
  ++forks_seen;
}

void after_fork() {
  ++forks_seen;
  channels_mutex.unlock();
}

}  // namespace

std::unique_lock<std::mutex> lock_channels() {
  [[maybe_unused]] static const bool watching = [] {
    watch_forks(before_fork, after_fork);
    return true;
  }();
  return std::unique_lock(channels_mutex);
}

std::uint64_t fork_count() { return forks_seen; }

}  // namespace statedict::detail
