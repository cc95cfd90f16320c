#include "tree/plain.hpp"

#include <algorithm>

namespace statedict::detail {
namespace {

// Shared references could otherwise make a key or a module's entry exponentially large.
constexpr int kMostParts = 64;

bool is_plain_key(const Value& value, int& parts_left) {
  if (--parts_left < 0) return false;
  if (const auto* tuple = value.get<Sequence>()) {
    return tuple->type == Sequence::Type::tuple &&
           std::ranges::all_of(tuple->items,
                               [&](const Value* item) { return is_plain_key(*item, parts_left); });
  }
  return is_number(value) || value.is<std::string>() || value.is<Bytes>() || value.is<None>();
}

}  // namespace

bool is_plain_key(const Value& value) {
  int parts_left = kMostParts;
  return is_plain_key(value, parts_left);
}

bool is_plain_metadata(const Value& value) {
  const auto is_module = [](const Dict::Item& module) {
    const auto* facts = module.second->get<Dict>();
    int parts_left = kMostParts;
    const auto is_fact = [&](const Dict::Item& fact) {
      return is_plain_key(*fact.first, parts_left) && is_plain_key(*fact.second, parts_left);
    };
    return module.first->is<std::string>() && facts != nullptr && facts->metadata == nullptr &&
           std::ranges::all_of(facts->items, is_fact);
  };
  const auto* modules = value.get<Dict>();
  return modules != nullptr && modules->metadata == nullptr &&
         std::ranges::all_of(modules->items, is_module);
}

}  // namespace statedict::detail
