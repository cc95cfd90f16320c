#include "compare/pairs.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "base/fail.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// One side's values, filtered but not yet renamed.
struct Side {
  Side(const Checkpoint& checkpoint, const Selection& selection)
      : root(Internal::subtree(checkpoint)) {
    try {
      names = name_values(*root.root, root.tree->limits, Leaves::all);
    } catch (const Error& error) {
      rethrow_in(root.description(), error);
    }
    // An empty dict is a value like any other, but not as all there is.
    if (root.root->is<Dict>() && is_lone()) names.leaves.clear();
    items = kept = items_of(names.leaves);
    Selection filters = selection;
    filters.remap = {};
    filters.compact_indices = false;
    apply_selection(items, filters);
    apply_selection(kept, {.exclude = selection.exclude});
  }

  [[nodiscard]] bool is_lone() const { return names.branches.empty(); }

  const Subtree& root;
  Names names;
  Items items;
  Items kept;  // The same, with only `exclude` applied.
};

struct Pairing {
  Items actual;
  Items expected;
  std::vector<std::optional<std::size_t>> partners = {};  // In `actual`, for each of `expected`.
  std::size_t count = 0;
};

Pairing pair_up(Items actual, Items expected) {
  Pairing result{std::move(actual), std::move(expected)};
  // Plain values may share a name, and so may an item that is selected with one that is not.
  std::multimap<std::string_view, std::size_t> unpaired;
  for (const bool selected : {true, false}) {
    for (std::size_t i = 0; i < result.actual.size(); ++i) {
      if (result.actual[i].selected == selected) unpaired.emplace(result.actual[i].name, i);
    }
  }
  for (const Item& item : result.expected) {
    std::optional<std::size_t>& partner = result.partners.emplace_back();
    const auto found = unpaired.lower_bound(item.name);
    if (found == unpaired.end() || found->first != item.name) continue;
    partner = found->second;
    unpaired.erase(found);
    ++result.count;
  }
  return result;
}

// Renames the side, or the sides, that pairs the most names.
Pairing best_pairing(const Items& actual, const Items& expected, const Selection& selection) {
  if (!selection.renames()) return pair_up(actual, expected);
  const auto renamed = [&](Items items) {
    apply_selection(items,
                    {.remap = selection.remap, .compact_indices = selection.compact_indices});
    return items;
  };
  Pairing best = pair_up(renamed(actual), expected);
  if (best.count == std::min(actual.size(), expected.size())) return best;
  const Items other = renamed(expected);
  for (const Items& candidate : {actual, Items(best.actual)}) {
    Pairing pairing = pair_up(candidate, other);
    if (pairing.count > best.count) best = std::move(pairing);
  }
  return best;
}

}  // namespace

std::vector<Pair> pair_by_name(const Checkpoint& actual, const Checkpoint& expected,
                               const Selection& selection) {
  const std::string key = selection.top_level_key.value_or("");
  const bool in_actual = actual.contains(key);
  const Checkpoint actual_root = in_actual ? actual[key] : actual;
  const Checkpoint expected_root = expected.contains(key) || !in_actual ? expected[key] : expected;
  Side a(actual_root, selection);
  Side e(expected_root, selection);

  // A bare value has no name of its own, and takes that of the other side's only one.
  for (const auto& [bare, other] : {std::pair(&a, &e), std::pair(&e, &a)}) {
    if (!bare->is_lone() || bare->items.empty()) continue;
    if (std::ranges::count_if(other->items, &Item::selected) != 1) continue;
    bare->items[0].name = std::ranges::find_if(other->items, &Item::selected)->name;
  }

  const Pairing pairing = best_pairing(a.items, e.items, selection);
  std::vector<Pair> pairs;
  std::vector<bool> paired(a.items.size());
  for (std::size_t i = 0; i < e.items.size(); ++i) {
    const Item& item = pairing.expected[i];
    const std::optional<std::size_t> partner = pairing.partners[i];
    if (!partner) {
      if (item.selected) pairs.emplace_back(std::string(item.name), nullptr, item.leaf->value);
      continue;
    }
    paired[*partner] = true;
    const Item& other = pairing.actual[*partner];
    if ((item.selected || other.selected) && e.kept[i].selected && a.kept[*partner].selected) {
      pairs.emplace_back(std::string(item.name), other.leaf->value, item.leaf->value);
    }
  }
  for (std::size_t i = 0; i < a.items.size(); ++i) {
    const Item& item = pairing.actual[i];
    if (item.selected && !paired[i])
      pairs.emplace_back(std::string(item.name), item.leaf->value, nullptr);
  }
  return pairs;
}

}  // namespace statedict::detail
