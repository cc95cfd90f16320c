#include "base/name_index.hpp"

namespace statedict::detail {
namespace {

std::uint32_t tag_of(std::uint64_t hash) { return static_cast<std::uint32_t>(hash >> 32); }

}  // namespace

std::uint32_t NameIndex::insert_entry(std::string_view name, std::size_t position) {
  const std::size_t hash = std::hash<std::string_view>{}(name);
  Slot& slot = slots_[probe(name, hash)];
  if (slot.entry != 0) return slot.entry;
  entries_.push_back({name, position});
  slot = {tag_of(hash), static_cast<std::uint32_t>(entries_.size())};
  return 0;
}

std::uint32_t NameIndex::find_entry(std::string_view name) const {
  return slots_[probe(name, std::hash<std::string_view>{}(name))].entry;
}

std::size_t NameIndex::probe(std::string_view name, std::size_t hash) const {
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t at = hash & mask;; at = (at + 1) & mask) {
    const Slot& slot = slots_[at];
    if (slot.entry == 0) return at;
    if (slot.tag == tag_of(hash) && entries_[slot.entry - 1].name == name) return at;
  }
}

}  // namespace statedict::detail
