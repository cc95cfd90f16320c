#include "compare/pairs.hpp"

#include <algorithm>
#include <deque>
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
    for (const Item& item : items) excluded.push_back(!item.selected);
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

  [[nodiscard]] std::size_t origin_of(const Item& item) const {
    return item.leaf - names.leaves.data();
  }
  [[nodiscard]] bool is_excluded(const Item& item) const { return excluded[origin_of(item)]; }

  // A pair may be selected by the other side's name, so all that is not excluded is transformed.
  void transform(Items& own, const std::function<void(Items&)>& apply) const {
    for (Item& item : own) item.selected = !is_excluded(item);
    apply(own);
    for (Item& item : own) item.selected = item.selected && items[origin_of(item)].selected;
  }

  Checkpoint root;
  const Names& names;
  Items items;
  std::vector<bool> excluded;  // For each leaf.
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

// The two sides' items after the rules.
struct Arrangement {
  Items actual;
  Items expected;
  Partners partners = {};
  std::vector<std::string> notes = {};
  std::size_t misfits =
      0;  // The names without a partner, and after transforms those of two shapes.

  void pair(bool counts_shapes) {
    partners = find_partners(actual, expected);
    misfits = actual.size() + expected.size() - 2 * partners.count;
    for (std::size_t i = 0; counts_shapes && i < expected.size(); ++i) {
      if (partners.positions[i] == kNoPartner) continue;
      const TensorPtr& other = actual[partners.positions[i]].tensor;
      misfits += static_cast<std::size_t>(other && expected[i].tensor &&
                                          other->shape != expected[i].tensor->shape);
    }
  }
};

Arrangement arrange(const Side& actual, const Side& expected, const Selection& selection,
                    std::pair<bool, bool> renames, const SideRules& rules, bool transforms_actual) {
  Arrangement result{renames.first ? actual.renamed(selection) : actual.items,
                     renames.second ? expected.renamed(selection) : expected.items};
  if (rules.apply) {
    (transforms_actual ? actual : expected)
        .transform(transforms_actual ? result.actual : result.expected,
                   [&](Items& items) { rules.apply(items, transforms_actual, result.notes); });
    if (!transforms_actual) result.notes.emplace_back("the transforms changed the expected side");
  }
  result.pair(rules.apply != nullptr);
  return result;
}

// Renames and transforms the side, or the sides, that leave the fewest misfits.
Arrangement arrange_best(Side& actual, Side& expected, const Selection& selection,
                         const SideRules& rules) {
  if (!selection.renames() && !rules.apply) {
    // With nothing to choose, the items are moved: a training log may make them many.
    Arrangement only{std::move(actual.items), std::move(expected.items)};
    only.pair(false);
    return only;
  }
  using Renames = std::vector<std::pair<bool, bool>>;
  const Renames choices = selection.renames() ? Renames{{true, false}, {false, true}, {true, true}}
                                              : Renames{{false, false}};
  std::optional<Arrangement> best;
  std::exception_ptr first_failure;
  for (const bool transforms_actual : {rules.prefers_actual, !rules.prefers_actual}) {
    for (const auto& renames : choices) {
      try {
        Arrangement next = arrange(actual, expected, selection, renames, rules, transforms_actual);
        if (!best || next.misfits < best->misfits) best = std::move(next);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::mismatch) throw;
        if (!first_failure) first_failure = std::current_exception();
        continue;
      }
      const bool pairs_all =
          best->partners.count == std::min(actual.items.size(), expected.items.size());
      if (rules.apply ? best->misfits == 0 : pairs_all) return *std::move(best);
    }
    if (!rules.apply) break;
  }
  if (!best) std::rethrow_exception(first_failure);
  return *std::move(best);
}

}  // namespace

std::vector<std::string> pair_by_name(const Checkpoint& actual, const Checkpoint& expected,
                                      const Selection& selection, const SideRules& rules,
                                      const VisitPair& visit) {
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

  Arrangement best = arrange_best(a, e, selection, rules);
  std::deque<Value> transformed;
  const auto value_of = [&](const Item& item) {
    return item.transformed ? &transformed.emplace_back(Value{TensorValue{item.tensor}})
                            : item.leaf->value;
  };
  std::vector<bool> paired(best.actual.size());
  for (std::size_t i = 0; i < best.expected.size(); ++i) {
    const Item& item = best.expected[i];
    const std::size_t partner = best.partners.positions[i];
    if (partner == kNoPartner) {
      if (item.selected) visit(item.name, nullptr, value_of(item));
      continue;
    }
    paired[partner] = true;
    const Item& other = best.actual[partner];
    if ((item.selected || other.selected) && !e.is_excluded(item) && !a.is_excluded(other)) {
      visit(item.name, value_of(other), value_of(item));
    }
  }
  for (std::size_t i = 0; i < best.actual.size(); ++i) {
    const Item& item = best.actual[i];
    if (item.selected && !paired[i]) visit(item.name, value_of(item), nullptr);
  }

  std::vector<std::string> idle = idle_patterns(a.names.leaves, selection);
  const std::vector<std::string> also = idle_patterns(e.names.leaves, selection);
  std::erase_if(idle, [&](const std::string& note) { return std::ranges::count(also, note) == 0; });
  idle.insert(idle.end(), best.notes.begin(), best.notes.end());
  return idle;
}

}  // namespace statedict::detail
