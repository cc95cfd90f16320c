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
    const std::size_t hash = std::hash<std::string_view>{}(name);
    Slot& slot = slots_[probe(name, hash)];
    if (slot.entry != 0) return entries_[slot.entry - 1].position;
    entries_.push_back({name, position});
    slot = {tag_of(hash), static_cast<std::uint32_t>(entries_.size())};
    return std::nullopt;
  }

  [[nodiscard]] std::optional<std::size_t> find(std::string_view name) const {
    const Slot& slot = slots_[probe(name, std::hash<std::string_view>{}(name))];
    if (slot.entry == 0) return std::nullopt;
    return entries_[slot.entry - 1].position;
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

  static std::uint32_t tag_of(std::uint64_t hash) { return static_cast<std::uint32_t>(hash >> 32); }

  [[nodiscard]] std::size_t probe(std::string_view name, std::size_t hash) const {
    const std::size_t mask = slots_.size() - 1;
    for (std::size_t at = hash & mask;; at = (at + 1) & mask) {
      const Slot& slot = slots_[at];
      if (slot.entry == 0) return at;
      if (slot.tag == tag_of(hash) && entries_[slot.entry - 1].name == name) return at;
    }
  }

  LongList<Slot> slots_;
  LongList<Named> entries_;
};

}  // namespace statedict::detail
