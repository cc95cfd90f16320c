#include "steps/select.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/codes.hpp"
#include "items/levels.hpp"
#include "items/pattern.hpp"
#include "steps/catalog.hpp"
#include "steps/inverse_rename.hpp"
#include "steps/rules.hpp"
#include "tree/hidden.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

void note_if_idle(Draft& draft, std::string_view option, const std::string& text,
                  const Pattern& pattern) {
  const auto matches = [&](const Item& item) { return pattern.matches(item.name); };
  if (std::ranges::none_of(draft.items, matches)) draft.idle_patterns.push_back({option, text});
}

std::vector<Pattern> patterns_of(Draft& draft, std::string_view option, const Strings& texts) {
  std::vector<Pattern> patterns;
  for (const std::string& text : texts)
    note_if_idle(draft, option, text, patterns.emplace_back(text));
  return patterns;
}

void filter(Draft& draft, const Selection& selection) {
  const std::vector<Pattern> include = patterns_of(draft, "include", selection.include);
  const std::vector<Pattern> exclude = patterns_of(draft, "exclude", selection.exclude);
  const std::unordered_set<std::string_view> names(selection.names.begin(), selection.names.end());
  const bool by_name = !include.empty() || !names.empty();
  draft.is_filtered = true;
  for (Item& item : draft.items) {
    const auto matches = [&](const Pattern& pattern) { return pattern.matches(item.name); };
    // `where` judges tensors only, so alone it lets every plain value through.
    const bool tested = selection.where && item.tensor;
    item.selected = item.selected && std::ranges::none_of(exclude, matches) &&
                    ((!by_name && !tested) || names.contains(item.name) ||
                     std::ranges::any_of(include, matches) ||
                     (tested && selection.where(Internal::entry(item.name, item.tensor))));
  }
}

Transform filtering(Selection selection) {
  return Rule::rewriting("filter", "",
                         [selection = std::move(selection)](Draft& draft, const RuleContext&) {
                           filter(draft, selection);
                         });
}

// Names may collide between the rules, but not after the last.
Transform remapping(Remap rules) {
  return Rule::rewriting("remap", "", [rules = std::move(rules)](Draft& draft, const RuleContext&) {
    for (const auto& [text, replacement] : rules) {
      const Pattern pattern(text);
      note_if_idle(draft, "remap", text, pattern);
      const Substitution substitution(pattern, replacement);
      for (Item& item : draft.items) item.rename(substitution.apply(item.name));
    }
    draft.is_remapped = true;
    expect_distinct_names(draft.items);
  });
}

// Where the item's name has an integer key of a dict. Those are no layers' indices: they number an
// optimizer's parameters or a scheduler's epochs.
std::vector<const char*> integer_keys_in(const Item& item, std::span<const Branch> branches) {
  std::vector<const char*> starts;
  if (item.leaf->parent == kNoParent) return starts;
  for (const Level& level : levels_of(item, branches)) {
    if (integer_key(level, branches)) starts.push_back(level.text.data());
  }
  return starts;
}

// Items that are filtered out count too, or leaving one layer out would shift the others.
void compact_indices(Items& items, std::span<const Branch> branches) {
  // A parent is the index before it and the text since then, so that keys stay short at any depth.
  using Parent = std::pair<const void*, std::string_view>;
  std::map<Parent, std::map<std::uint64_t, std::uint64_t>> ranks;
  const auto for_each_segment = [&](const Item& item, const auto& visit) {
    const std::string_view name = item.name;
    const std::vector<const char*> keys = integer_keys_in(item, branches);
    const void* outer = nullptr;
    for (std::size_t since = 0, begin = 0; begin <= name.size();) {
      const std::size_t end = std::min(name.find('.', begin), name.size());
      const std::string_view segment = name.substr(begin, end - begin);
      const std::uint64_t* rank = nullptr;
      const std::optional<std::uint64_t> index = parse_index(segment);
      if (index && !std::ranges::binary_search(keys, segment.data())) {
        outer = rank = &ranks[{outer, name.substr(since, begin - since)}][*index];
        since = end;
      }
      visit(segment, rank);
      begin = end + 1;
    }
  };
  for (const Item& item : items) for_each_segment(item, [](auto&&...) {});
  for (auto& [parent, indices] : ranks) {
    std::uint64_t next = 0;
    for (auto& [index, rank] : indices) rank = next++;
  }
  std::vector<std::string> names(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    for_each_segment(items[i], [&](std::string_view segment, const std::uint64_t* rank) {
      names[i] += rank != nullptr ? std::to_string(*rank) : std::string(segment);
      names[i] += '.';
    });
    names[i].pop_back();
  }
  for (std::size_t i = 0; i < items.size(); ++i) items[i].rename(std::move(names[i]));
}

// Codes may carry their scales as attributes, and mean nothing without them.
bool has_coded_attributes(const Leaf& leaf) {
  const auto* node = leaf.value->get<TensorValue>();
  return node != nullptr && node->attributes != nullptr && may_be_codes(*node->tensor);
}

// A pattern such as "^model" must not bring along all that hides below what it selects.
std::vector<HiddenTensor> hidden_asked_for(const Names& names, const Limits& limits,
                                           const Selection& selection) {
  std::unordered_set<std::string_view> coded;
  for (const Leaf& leaf : names.leaves) {
    if (has_coded_attributes(leaf) && leaf.parent != kNoParent) coded.insert(leaf.name);
  }
  if (selection.include.empty() && selection.names.empty() && coded.empty()) return {};
  std::vector<HiddenTensor> hidden = find_hidden(names, limits);
  if (hidden.empty()) return {};
  std::vector<std::pair<Pattern, bool>> patterns;  // And whether each matches a listed name.
  for (const std::string& text : selection.include) {
    const Pattern pattern(text);
    const auto matches = [&](const Leaf& leaf) { return pattern.matches(leaf.name); };
    patterns.emplace_back(pattern, std::ranges::any_of(names.leaves, matches));
  }
  const std::unordered_set<std::string_view> exact(selection.names.begin(), selection.names.end());
  std::erase_if(hidden, [&](const HiddenTensor& tensor) {
    const std::string owner = tensor.name.substr(0, tensor.owner_length);
    if (tensor.kind == HiddenTensor::Kind::attribute && coded.contains(owner)) return false;
    const std::string any_part = join_name(owner, "?");
    const auto asks = [&](const std::pair<Pattern, bool>& one) {
      const auto& [pattern, matches_listed] = one;
      return pattern.matches(tensor.name) &&
             (!matches_listed ||
              (tensor.kind != HiddenTensor::Kind::unlisted && !pattern.matches(any_part)));
    };
    return tensor.kind == HiddenTensor::Kind::key ||
           (!exact.contains(tensor.name) && std::ranges::none_of(patterns, asks));
  });
  return hidden;
}

}  // namespace

Names names_for(const Checkpoint& root, const Selection& selection) {
  const Subtree& subtree = Internal::subtree(root);
  const Limits& limits = subtree.tree->limits;
  Names names = name_values(*subtree.root, limits, Leaves::all);
  for (const HiddenTensor& tensor : hidden_asked_for(names, limits, selection)) {
    names.leaves.push_back({names.text.keep(tensor.name), tensor.value, tensor.parent, kNoIndex});
  }
  return names;
}

Checkpoint with_hidden_tensors(const Checkpoint& root, const Selection& selection) {
  const Subtree& subtree = Internal::subtree(root);
  if (hidden_asked_for(subtree.names(), subtree.tree->limits, selection).empty()) return root;
  Checkpoint wider = Internal::checkpoint(subtree.tree, subtree.root, subtree.path);
  Internal::subtree(wider).cached_names = names_for(root, selection);
  return wider;
}

std::vector<Transform> steps_of(const Selection& selection) {
  std::vector<Transform> steps;
  if (selection.filters()) steps.push_back(filtering(selection));
  if (!selection.remap.empty()) steps.push_back(remapping(selection.remap));
  if (selection.compact_indices) {
    steps.push_back(Rule::rewriting("compact_indices", "", [](Draft& draft, const RuleContext&) {
      compact_indices(draft.items, draft.names->branches);
      expect_distinct_names(draft.items);
    }));
  }
  return steps;
}

std::vector<StepRow> naming_steps() {
  using enum Parameter::Type;
  return {
      {"include",
       "Keep only the names that match",
       "patterns",
       {{"patterns", patterns}},
       [](Given a) { return transform::include(a.texts("patterns")); }},
      {"exclude",
       "Drop the names that match",
       "patterns",
       {{"patterns", patterns}},
       [](Given a) { return transform::exclude(a.texts("patterns")); }},
      {"remap",
       "Replace each match in a name; $1 is a group",
       "pattern to",
       {{"pattern", pattern}, {"to", text}},
       [](Given a) { return transform::remap(a.text("pattern"), a.text("to")); },
       [](Given a) {
         const InverseRename inverse(a.text("pattern"), a.text("to"));
         return transform::remap(inverse.pattern(), inverse.original());
       }},
  };
}

}  // namespace statedict::detail

namespace statedict::transform {

Transform include(Strings patterns) { return detail::filtering({.include = std::move(patterns)}); }

Transform exclude(Strings patterns) { return detail::filtering({.exclude = std::move(patterns)}); }

Transform remap(std::string pattern, std::string to) {
  return detail::remapping({{std::move(pattern), std::move(to)}});
}

}  // namespace statedict::transform
