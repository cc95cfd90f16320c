#include "pickle/memo.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "pickle/input.hpp"
#include "pickle/opcodes.hpp"

namespace statedict::detail {

// Any byte that looks like LONG_BINGET counts as one, which is far quicker than parsing.
void PickleMemo::keep_only_wanted(std::string_view pickle) {
  constexpr std::size_t kShortIndices = 256;
  constexpr auto kLongGet = static_cast<char>(Opcode::long_binget);
  wanted_.assign(kShortIndices + pickle.size(), false);
  idle_.assign(wanted_.size(), false);
  std::fill_n(wanted_.begin(), kShortIndices, true);
  for (std::size_t at = pickle.find(kLongGet);
       at != std::string_view::npos && pickle.size() - at > sizeof(std::uint32_t);
       at = pickle.find(kLongGet, at + 1)) {
    const auto index = little_endian<std::uint32_t>(pickle, at + 1);
    if (index < wanted_.size()) wanted_[index] = true;
  }
}

void PickleMemo::keep(std::uint64_t index, const Value* value) {
  if (!wants(index)) {
    wanted_[index] = true;
    if (idle_[index]) --count_;
  }
  if (index > dense_.size() + 1) {
    if (sparse_.insert_or_assign(index, value).second) ++count_;
    return;
  }
  while (index >= dense_.size()) dense_.push_back(nullptr);
  if (dense_[index] == nullptr && (sparse_.empty() || sparse_.erase(index) == 0)) ++count_;
  dense_[index] = value;
}

const Value* PickleMemo::find(std::uint64_t index) const {
  if (index < dense_.size() && dense_[index] != nullptr) return dense_[index];
  const auto found = sparse_.find(index);
  return found == sparse_.end() ? nullptr : found->second;
}

const Value* PickleMemo::get(std::uint64_t index) const {
  const Value* const value = find(index);
  if (value == nullptr) fail_pickle(fmt::format("its memo has no entry {}", index));
  return value;
}

}  // namespace statedict::detail
