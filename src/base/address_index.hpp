// Numbers addresses in the order in which they are first seen. See name_index.hpp for why it is no
// `std::unordered_map`.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/long_list.hpp"

namespace statedict::detail {

class AddressIndex {
 public:
  /// The address's number, and whether it is new.
  std::pair<std::size_t, bool> insert(const void* address) {
    if (2 * addresses_.size() >= slots_.size()) grow();
    std::size_t& slot = slots_[probe(address)];
    if (slot != 0) return {slot - 1, false};
    addresses_.push_back(address);
    slot = addresses_.size();
    return {slot - 1, true};
  }

  [[nodiscard]] std::optional<std::size_t> find(const void* address) const {
    const std::size_t slot = slots_.empty() ? 0 : slots_[probe(address)];
    return slot == 0 ? std::nullopt : std::optional(slot - 1);
  }

 private:
  [[nodiscard]] std::size_t probe(const void* address) const {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const std::size_t mask = slots_.size() - 1;
    std::size_t at =
        reinterpret_cast<std::uintptr_t>(address) * kGoldenRatio >> std::countl_zero(mask);
    while (slots_[at] != 0 && addresses_[slots_[at] - 1] != address) at = (at + 1) & mask;
    return at;
  }

  void grow() {
    slots_.assign(std::max<std::size_t>(4 * slots_.size(), 32), 0);
    for (std::size_t i = 0; i < addresses_.size(); ++i) slots_[probe(addresses_[i])] = i + 1;
  }

  LongList<std::size_t> slots_;  // A number plus one; 0 marks a free slot.
  LongList<const void*> addresses_;
};

}  // namespace statedict::detail
