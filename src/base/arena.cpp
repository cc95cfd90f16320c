#include "base/arena.hpp"

#include <algorithm>

#include "base/long_list.hpp"

namespace statedict::detail {

void Arena::Blocks::grow(std::size_t bytes) {
  // The first block is of a size that allocators keep at hand, and a large file soon gets huge
  // pages.
  constexpr std::size_t kFirstBlock = 1000;
  constexpr std::size_t kGrowth = 4;
  const std::size_t last = memory.empty() ? 0 : memory.back().get_deleter().bytes;
  const std::size_t usual = std::max(kGrowth * last, kFirstBlock);
  const std::size_t size = std::max(bytes, usual < kWorthAHugePage ? usual : kHugePage);
  if (memory.empty()) memory.reserve(kGrowth);
  next = memory.emplace_back(detail::allocate(size)).get();
  left = size;
}

void Arena::Release::operator()(Blocks* blocks) const noexcept {
  if (blocks->users.fetch_sub(1, std::memory_order_acq_rel) == 1) delete blocks;
}

}  // namespace statedict::detail
