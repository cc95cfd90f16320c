// A hash table from names to positions. With many small tensors, the node allocations of
// `std::unordered_map` would cost as much as reading the tensors.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "base/long_list.hpp"

namespace statedict::detail {

/// It does not own the names, and holds at most `capacity` of them.
class NameIndex {
 public:
  explicit NameIndex(std::size_t capacity) : slots_(std::bit_ceil(2 * capacity + 1)) {
    entries_.reserve(capacity);
  }

  /// Adds `name`. If it is there already, returns its position and changes nothing.
  std::optional<std::size_t> insert(std::string_view name, std::size_t position) {
    return position_of(insert_entry(name, position));
  }

  [[nodiscard]] std::optional<std::size_t> find(std::string_view name) const {
    return position_of(find_entry(name));
  }

  /// How many names ahead a loop should `prefetch`, to hide the table's cache misses.
  static constexpr std::size_t kAhead = 8;
  void prefetch([[maybe_unused]] std::string_view name) const {
#ifdef __GNUC__
    constexpr std::size_t kCachedSlots = 4096;
    if (slots_.size() > kCachedSlots)
      __builtin_prefetch(&slots_[std::hash<std::string_view>{}(name) & (slots_.size() - 1)]);
#endif
  }

 private:
  struct Slot {
    std::uint32_t tag = 0;
    std::uint32_t entry = 0;  // Counted from 1; 0 marks a free slot.
  };
  struct Named {
    std::string_view name;
    std::size_t position;
  };

  // Each gives the name's earlier entry, or 0. GCC would return an optional through memory.
  std::uint32_t insert_entry(std::string_view name, std::size_t position);
  [[nodiscard]] std::uint32_t find_entry(std::string_view name) const;
  [[nodiscard]] std::size_t probe(std::string_view name, std::size_t hash) const;

  [[nodiscard]] std::optional<std::size_t> position_of(std::uint32_t entry) const {
    return entry == 0 ? std::nullopt : std::optional(entries_[entry - 1].position);
  }

  LongList<Slot> slots_;
  LongList<Named> entries_;
};

}  // namespace statedict::detail
