// A pickle's memo: the values that it may name again, by index.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "tree/value.hpp"

namespace statedict::detail {

class PickleMemo {
 public:
  /// Python puts nearly every value in the memo and gets very few. From now on, this keeps only
  /// those that a binary opcode in `pickle` might get.
  void keep_only_wanted(std::string_view pickle);

  /// The number of entries, which is also the index that MEMOIZE puts at.
  [[nodiscard]] std::uint64_t count() const { return count_; }
  /// Whether a put there would make a new entry that nothing gets.
  [[nodiscard]] bool is_idle(std::uint64_t index) const { return !wants(index) && !idle_[index]; }

  void put(std::uint64_t index, const Value* value) {
    if (wants(index)) return keep(index, value);
    if (!idle_[index]) ++count_;
    idle_[index] = true;
  }
  /// A put whose value is kept in any case.
  void keep(std::uint64_t index, const Value* value);

  /// Null if there is none.
  [[nodiscard]] const Value* find(std::uint64_t index) const;
  /// Throws `ErrorKind::corrupt`.
  [[nodiscard]] const Value* get(std::uint64_t index) const;

 private:
  [[nodiscard]] bool wants(std::uint64_t index) const {
    return index >= wanted_.size() || wanted_[index];
  }

  // Picklers count up from 0 or 1. Any other index goes into the map, so it cannot grow the table.
  std::vector<const Value*> dense_;
  std::map<std::uint64_t, const Value*> sparse_;
  std::vector<bool> wanted_;
  std::vector<bool> idle_;  // The entries whose values were not kept.
  std::uint64_t count_ = 0;
};

}  // namespace statedict::detail
