#include "compare/pairs.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <optional>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/metadata.hpp"
#include "llama/models.hpp"
#include "steps/driver.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

void run_plainly(Draft& draft, std::span<const Transform> steps) {
  RuleResults results;
  run_steps(draft, steps, {results});
}

// One side's values, filtered by the names that they have in the file.
struct Side {
  Side(const Checkpoint& checkpoint, const Selection& selection)
      : draft(with_hidden_tensors(checkpoint, selection)),
        items(draft.items),
        first_note(draft.tree().notes.size()) {
    // An empty dict is a value like any other, but not as all there is.
    if (Internal::subtree(checkpoint).root->is<Dict>() && is_lone()) items.clear();
    run_plainly(draft, steps_of({.exclude = selection.exclude}));
    for (const Item& item : items) excluded.push_back(!item.selected);
    run_plainly(draft, steps_of({.include = selection.include,
                                 .names = selection.names,
                                 .where = selection.where}));
  }

  [[nodiscard]] bool is_lone() const { return draft.names->branches.empty(); }
  [[nodiscard]] std::size_t origin_of(const Item& item) const {
    return item.leaf - draft.names->leaves.data();
  }
  [[nodiscard]] bool is_excluded(const Item& item) const { return excluded[origin_of(item)]; }

  // A pair may be selected by the other side's name, so all that is not excluded is changed.
  void change(const std::function<void()>& run) {
    std::vector<bool> selected(excluded.size());
    for (Item& item : items)
      selected[origin_of(item)] = std::exchange(item.selected, !is_excluded(item));
    run();
    for (Item& item : items) item.selected = item.selected && selected[origin_of(item)];
  }

  [[nodiscard]] bool has_match(const Remap& rules) const {
    return std::ranges::any_of(rules, [&](const auto& rule) {
      const Pattern pattern(rule.first);
      return std::ranges::any_of(items,
                                 [&](const Item& item) { return pattern.matches(item.name); });
    });
  }

  Draft draft;
  Items& items;
  std::size_t first_note;      // Of those that steps have added.
  std::vector<bool> excluded;  // For each leaf.
};

// Codes are compared with codes, and otherwise the weights that they stand for are.
void dequantize_beside(Side& side, const Side& other) {
  if (!side.draft.has_codes || other.draft.has_codes) return;
  ItemIndex theirs(other.items);
  for (const Item& item : side.items) {
    const Item* const partner =
        item.coding.role == Coding::Role::codes ? theirs.find(item.name) : nullptr;
    if (partner != nullptr && partner->tensor && partner->tensor->dtype == item.tensor->dtype)
      return;
  }
  side.change([&] { run_plainly(side.draft, std::vector{transform::dequantize()}); });
}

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

void run_side_steps(Side& actual, Side& expected, const Selection& selection,
                    const SideSteps& steps) {
  const auto run = [&](bool is_actual, std::span<const Transform> own) {
    Side& side = is_actual ? actual : expected;
    if (!own.empty()) side.change([&] { steps.run(side.draft, own, is_actual); });
    side.draft.expect_no_idle_rule();
  };
  // A load's remaps speak of the file's names, which the model does not have.
  const bool renames_file = steps.is_like_a_load && !actual.has_match(selection.remap);
  run(!renames_file,
      steps_of({.remap = selection.remap, .compact_indices = selection.compact_indices}));
  run(!steps.is_like_a_load, steps.transforms);
}

Alignment align(Side& actual, Side& expected) {
  for (Side* const file : {&actual, &expected}) {
    Side& source = file == &actual ? expected : actual;
    if (!has_llama_cpp_names(file->draft) || !is_transformers_model(source.draft)) continue;
    Alignment alignment{
        true, file == &actual,
        gguf::find(file->draft.tree().typed_metadata->items, kImportanceKey) != nullptr};
    source.change(
        [&] { alignment.disagreements = align_with_llama_cpp(source.draft, file->draft.tree()); });
    return alignment;
  }
  return {};
}

// These say where a GGUF file came from and how it is stored, and not what its model computes.
bool is_description(std::string_view key) {
  return key != "general.architecture" &&
         (key.starts_with("general.") || key.starts_with("split.") ||
          key.starts_with("statedict.") || key.starts_with("quantize."));
}

// Two GGUF files are one model only with equal settings. Those are compared as text, and so
// exactly.
void visit_settings(const Tree& actual, const Tree& expected, const Selection& selection,
                    const VisitPair& visit) {
  // One whose names were recovered has a config in their place.
  const auto has_settings = [](const Tree& one) {
    return one.format == "gguf" && one.typed_metadata;
  };
  if (!has_settings(actual) || !has_settings(expected) || !selection.include.empty() ||
      !selection.names.empty())
    return;
  constexpr std::size_t kLongest = 60;
  const std::vector<Pattern> exclude(selection.exclude.begin(), selection.exclude.end());
  std::map<std::string_view, std::array<const Value*, 2>> settings;
  Tree scratch;
  for (const int side : {0, 1}) {
    const std::shared_ptr<const TypedMetadata>& typed =
        (side == 0 ? actual : expected).typed_metadata;
    for (std::size_t i = 0; typed && i < typed->items.size(); ++i) {
      const TypedItem& item = typed->items[i];
      if (is_description(item.key) ||
          std::ranges::any_of(exclude, [&](const Pattern& one) { return one.matches(item.key); }))
        continue;
      settings[item.key][side] =
          scratch.add(item.bytes.size() > kLongest
                          ? fmt::format("{} with the CRC {:08x}", size_text(item.bytes.size()),
                                        crc32_of(std::as_bytes(std::span(item.bytes))))
                          : repr(*typed->decode(item, scratch), 10 * kLongest));
    }
  }
  for (const auto& [key, values] : settings) {
    if (values[0] == nullptr || values[1] == nullptr ||
        *values[0]->get<String>() != *values[1]->get<String>())
      visit(key, values[0], values[1]);
  }
}

}  // namespace

std::vector<std::string> pair_by_name(const Checkpoint& actual, const Checkpoint& expected,
                                      const Selection& selection, const SideSteps& steps,
                                      const VisitPair& visit, Alignment& alignment) {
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

  run_side_steps(a, e, selection, steps);
  if (key.empty()) alignment = align(a, e);
  std::erase_if(alignment.disagreements, [&](const Disagreement& one) {
    return !selection.include.empty() || !selection.names.empty() ||
           std::ranges::any_of(selection.exclude, [&](const std::string& text) {
             return Pattern(text).matches(one.name);
           });
  });
  dequantize_beside(a, e);
  dequantize_beside(e, a);
  const Partners partners = find_partners(a.items, e.items);
  std::deque<Value> transformed;
  const auto value_of = [&](const Item& item) {
    const auto* node = item.leaf->value->get<TensorValue>();
    const bool is_changed = item.tensor && (node == nullptr || node->tensor != item.tensor);
    return is_changed ? &transformed.emplace_back(Value{TensorValue{item.tensor}})
                      : item.leaf->value;
  };
  std::vector<bool> paired(a.items.size());
  for (std::size_t i = 0; i < e.items.size(); ++i) {
    const Item& item = e.items[i];
    const std::size_t partner = partners.positions[i];
    if (partner == kNoPartner) {
      if (item.selected) visit(item.name, nullptr, value_of(item));
      continue;
    }
    paired[partner] = true;
    const Item& other = a.items[partner];
    if ((item.selected || other.selected) && !e.is_excluded(item) && !a.is_excluded(other)) {
      visit(item.name, value_of(other), value_of(item));
    }
  }
  for (std::size_t i = 0; i < a.items.size(); ++i) {
    const Item& item = a.items[i];
    if (item.selected && !paired[i]) visit(item.name, value_of(item), nullptr);
  }

  if (key.empty()) visit_settings(a.draft.tree(), e.draft.tree(), selection, visit);

  std::vector<std::string> notes;
  for (const auto& [side, other] : {std::pair(&a, &e), std::pair(&e, &a)}) {
    for (const IdlePattern& idle : side->draft.idle_patterns) {
      // A filter is for both sides.
      const bool is_idle = idle.option == "remap" ||
                           (side == &a && std::ranges::count(other->draft.idle_patterns, idle) > 0);
      if (is_idle) notes.push_back(idle.note());
    }
    const std::vector<std::string>& all = side->draft.tree().notes;
    notes.insert(notes.end(),
                 all.begin() + static_cast<std::ptrdiff_t>(std::min(side->first_note, all.size())),
                 all.end());
  }
  return notes;
}

}  // namespace statedict::detail
