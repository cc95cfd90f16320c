#include "compare/pairs.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// One side's values, filtered but not yet renamed.
struct Side {
  Side(const Checkpoint& checkpoint, const Selection& selection)
      : root(with_hidden_tensors(checkpoint, selection)), names(Internal::subtree(root).names()) {
    // An empty dict is a value like any other, but not as all there is.
    if (Internal::subtree(root).root->is<Dict>() && is_lone()) return;
    items = items_of(names.leaves);
    apply_selection(items, names.branches, {.exclude = selection.exclude});
    for (const Item& item : items) is_excluded.push_back(!item.selected);
    Selection filters = selection;
    filters.remap = {};
    filters.compact_indices = false;
    apply_selection(items, names.branches, filters);
  }

  [[nodiscard]] bool is_lone() const { return names.branches.empty(); }

  [[nodiscard]] Items renamed(const Selection& selection) const {
    Items copy = items;
    apply_selection(copy, names.branches,
                    {.remap = selection.remap, .compact_indices = selection.compact_indices});
    return copy;
  }

  Checkpoint root;
  const Names& names;
  Items items;
  std::vector<bool> is_excluded;
};

constexpr std::size_t kNoPartner = static_cast<std::size_t>(-1);

struct Partners {
  std::vector<std::size_t> positions;  // In `actual`, for each of `expected`.
  std::size_t count = 0;
};

Partners find_partners(const Items& actual, const Items& expected) {
  Partners result{std::vector(expected.size(), kNoPartner)};
  // Most files have their names in one order, which needs no table.
  std::size_t& next = result.count;
  for (; next < std::min(actual.size(), expected.size()) && actual[next].selected &&
         actual[next].name == expected[next].name;
       ++next) {
    result.positions[next] = next;
  }
  const std::size_t first = next;
  // Plain values may share a name, and so may an item that is selected with one that is not.
  std::multimap<std::string_view, std::size_t> unpaired;
  for (const bool selected : {true, false}) {
    for (std::size_t i = first; i < actual.size(); ++i) {
      if (actual[i].selected == selected) unpaired.emplace(actual[i].name, i);
    }
  }
  for (std::size_t i = first; i < expected.size(); ++i) {
    const auto found = unpaired.lower_bound(expected[i].name);
    if (found == unpaired.end() || found->first != expected[i].name) continue;
    result.positions[i] = found->second;
    unpaired.erase(found);
    ++result.count;
  }
  return result;
}

// Renames the side, or the sides, that pairs the most names.
Partners rename_best(Side& actual, Side& expected, const Selection& selection) {
  if (!selection.renames()) return find_partners(actual.items, expected.items);
  Items new_actual = actual.renamed(selection);
  Partners best = find_partners(new_actual, expected.items);
  bool renames_actual = true;
  if (best.count < std::min(actual.items.size(), expected.items.size())) {
    Items new_expected = expected.renamed(selection);
    bool renames_expected = false;
    for (const bool both : {false, true}) {
      Partners other = find_partners(both ? new_actual : actual.items, new_expected);
      if (other.count <= best.count) continue;
      best = std::move(other);
      renames_actual = both;
      renames_expected = true;
    }
    if (renames_expected) expected.items = std::move(new_expected);
  }
  if (renames_actual) actual.items = std::move(new_actual);
  return best;
}

}  // namespace

std::vector<std::string> pair_by_name(const Checkpoint& actual, const Checkpoint& expected,
                                      const Selection& selection, const VisitPair& visit) {
  const std::string key = selection.top_level_key.value_or("");
  const bool in_actual = actual.contains(key);
  Side a(in_actual ? actual[key] : actual, selection);
  Side e(expected.contains(key) || !in_actual ? expected[key] : expected, selection);

  // A bare value has no name of its own, and takes that of the other side's only one.
  for (const auto& [bare, other] : {std::pair(&a, &e), std::pair(&e, &a)}) {
    if (!bare->is_lone() || bare->items.empty()) continue;
    if (std::ranges::count_if(other->items, &Item::selected) != 1) continue;
    bare->items[0].name = std::ranges::find_if(other->items, &Item::selected)->name;
  }

  const Partners partners = rename_best(a, e, selection);
  std::vector<bool> paired(a.items.size());
  for (std::size_t i = 0; i < e.items.size(); ++i) {
    const Item& item = e.items[i];
    const std::size_t partner = partners.positions[i];
    if (partner == kNoPartner) {
      if (item.selected) visit(item.name, nullptr, item.leaf->value);
      continue;
    }
    paired[partner] = true;
    const Item& other = a.items[partner];
    if ((item.selected || other.selected) && !e.is_excluded[i] && !a.is_excluded[partner]) {
      visit(item.name, other.leaf->value, item.leaf->value);
    }
  }
  for (std::size_t i = 0; i < a.items.size(); ++i) {
    const Item& item = a.items[i];
    if (item.selected && !paired[i]) visit(item.name, item.leaf->value, nullptr);
  }

  std::vector<std::string> idle = idle_patterns(a.names.leaves, selection);
  const std::vector<std::string> also = idle_patterns(e.names.leaves, selection);
  std::erase_if(idle, [&](const std::string& note) { return std::ranges::count(also, note) == 0; });
  return idle;
}

}  // namespace statedict::detail
