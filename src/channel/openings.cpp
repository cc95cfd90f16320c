#ifdef __linux__

#include "channel/openings.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <string>
#include <utility>

namespace statedict::detail {
namespace {

// Steady state uses two or three slots, perhaps from a few threads.
constexpr std::size_t kMostSpareOpenings = 8;

// It rises on both sides of a fork, for what another thread opens or unlocks meanwhile.
std::atomic<std::uint64_t> fork_count = 0;

void watch_forks() {
  [[maybe_unused]] static const bool watching = [] {
    const auto count = [] { ++fork_count; };
    if (pthread_atfork(count, count, count) != 0) throw std::bad_alloc();
    return true;
  }();
}

}  // namespace

Openings::Loan::Loan(Opening opening, std::weak_ptr<Openings> lender)
    : opening_(std::move(opening)), lender_(std::move(lender)) {}

Openings::Loan::~Loan() {
  const std::shared_ptr<Openings> lender = lender_.lock();
  if (!lender || opening_.forks != fork_count || !opening_.file.unlock()) return;
  const std::lock_guard lock(lender->mutex_);
  std::vector<Opening>& spares = lender->spares_;
  if (spares.size() == kMostSpareOpenings) spares.erase(spares.begin());
  spares.push_back(std::move(opening_));
}

Openings::Openings() {
  watch_forks();
  spares_.reserve(kMostSpareOpenings);  // So that a loan's destructor never allocates.
}

Openings::Loan Openings::lend(const SegmentFolder& folder, std::uint64_t slot) {
  const std::uint64_t forks = fork_count;
  std::unique_lock lock(mutex_);
  std::erase_if(spares_, [&](const Opening& spare) { return spare.forks != forks; });
  if (const auto spare = std::ranges::find(spares_, slot, &Opening::slot); spare != spares_.end()) {
    Opening opening = std::move(*spare);
    spares_.erase(spare);
    return {std::move(opening), weak_from_this()};
  }
  lock.unlock();
  return {{folder.open(std::to_string(slot)), slot, forks}, weak_from_this()};
}

}  // namespace statedict::detail

#endif
