#ifdef __linux__

#include "channel/slot_files.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "channel/forks.hpp"

namespace statedict::detail {
namespace {

// Steady state uses two or three slots, perhaps from a few threads.
constexpr std::size_t kMostSpareOpenings = 8;

}  // namespace

SlotFiles::Loan::Loan(Opening opening, std::weak_ptr<SlotFiles> lender)
    : opening_(std::move(opening)), lender_(std::move(lender)) {}

SlotFiles::Loan::~Loan() {
  const std::shared_ptr<SlotFiles> lender = lender_.lock();
  if (!lender || opening_.forks != fork_count() || !opening_.file.unlock()) return;
  const auto lock = lock_channels();
  std::vector<Opening>& spares = lender->spares_;
  if (spares.size() == kMostSpareOpenings) spares.erase(spares.begin());
  spares.push_back(std::move(opening_));
}

SlotFiles::SlotFiles() {
  spares_.reserve(kMostSpareOpenings);  // So that a loan's destructor never allocates.
}

SlotFiles::Loan SlotFiles::lend(const SegmentFolder& folder, std::uint64_t slot) {
  auto lock = lock_channels();
  const std::uint64_t forks = fork_count();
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
