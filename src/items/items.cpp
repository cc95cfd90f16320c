#include "items/items.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::detail {

Items items_of(std::span<const Leaf> leaves, std::size_t prefix_length) {
  Items items;
  items.reserve(leaves.size());
  for (const Leaf& leaf : leaves) {
    const auto* node = leaf.value->get<TensorValue>();
    items.push_back({.name = leaf.name.substr(prefix_length),
                     .tensor = node != nullptr ? node->tensor : nullptr,
                     .leaf = &leaf,
                     .coding = node != nullptr ? node->coding : Coding{}});
  }
  return items;
}

const Item* ItemIndex::find(std::string_view name) {
  const auto rank = [](const Item& item) { return !item.selected ? 2 : item.tensor ? 0 : 1; };
  // Models mostly list their fields in the file's order, and a large table misses the cache.
  if (next_ < items_.size() && items_[next_].name == name && rank(items_[next_]) == 0) {
    return &items_[next_++];
  }
  if (!index_) {
    index_.emplace(items_.size());
    for (const int wanted : {0, 1, 2}) {
      for (std::size_t i = 0; i < items_.size(); ++i) {
        if (rank(items_[i]) == wanted) index_->insert(items_[i].name, i);
      }
    }
  }
  const std::optional<std::size_t> position = index_->find(name);
  if (!position) return nullptr;
  next_ = *position + 1;
  return &items_[*position];
}

std::span<const Item* const> ItemIndex::below(std::string_view prefix) {
  const auto name = [](const Item* item) { return item->name; };
  if (sorted_.empty()) {
    sorted_.reserve(items_.size());
    for (const Item& item : items_) sorted_.push_back(&item);
  }
  if (prefix.empty()) return sorted_;
  if (!std::exchange(is_sorted_, true)) std::ranges::sort(sorted_, {}, name);
  // '/' follows '.' in ASCII.
  const std::string text(prefix);
  return {std::ranges::lower_bound(sorted_, std::string_view(text + '.'), {}, name),
          std::ranges::lower_bound(sorted_, std::string_view(text + '/'), {}, name)};
}

bool is_step_counter(const Item& item) {
  const std::string_view last = item.name.substr(item.name.find_last_of("._") + 1);
  return item.tensor->numel() == 1 && (last == "step" || last == "steps");
}

void expect_distinct_names(const Items& items) {
  NameIndex seen(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Item& item = items[i];
    if (!item.selected) continue;
    const std::optional<std::size_t> other = seen.insert(item.name, i);
    if (!other) continue;
    // Plain values may share a name in the file itself, as the keys 1 and "1" do.
    const Leaf& first = *items[*other].leaf;
    if (first.name == item.leaf->name && &first != item.leaf) continue;
    fail(ErrorKind::invalid_argument, "{} and {} would both be named {}; narrow the rule",
         printable(first.name), printable(item.leaf->name), printable(item.name));
  }
}

}  // namespace statedict::detail
