#include "steps/select.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "steps/levels.hpp"
#include "steps/pattern.hpp"
#include "steps/rebuild.hpp"
#include "steps/rules.hpp"
#include "tree/hidden.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

void filter(Items& items, const Selection& selection) {
  const std::vector<Pattern> include(selection.include.begin(), selection.include.end());
  const std::vector<Pattern> exclude(selection.exclude.begin(), selection.exclude.end());
  const std::unordered_set<std::string_view> names(selection.names.begin(), selection.names.end());
  const bool by_name = !include.empty() || !names.empty();
  for (Item& item : items) {
    const auto matches = [&](const Pattern& pattern) { return pattern.matches(item.name); };
    // `where` judges tensors only, so alone it lets every plain value through.
    const bool tested = selection.where && item.tensor;
    item.selected = std::ranges::none_of(exclude, matches) &&
                    ((!by_name && !tested) || names.contains(item.name) ||
                     std::ranges::any_of(include, matches) ||
                     (tested && selection.where(Internal::entry(item.name, item.tensor))));
  }
}

void remap(Items& items, const Remap& rules) {
  for (const auto& [pattern, replacement] : rules) {
    const Substitution substitution(Pattern(pattern), replacement);
    for (Item& item : items) item.rename(substitution.apply(item.name));
  }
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

// A pattern such as "^model" must not bring along all that hides below what it selects.
std::vector<HiddenTensor> hidden_asked_for(const Names& names, const Limits& limits,
                                           const Selection& selection) {
  if (selection.include.empty() && selection.names.empty()) return {};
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
    const std::string any_part = join_name(tensor.name.substr(0, tensor.owner_length), "?");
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

std::string idle_pattern_note(std::string_view option, std::string_view pattern) {
  return fmt::format("the {} pattern '{}'{}", option, printable(pattern), kMatchesNothing);
}

std::vector<std::string> idle_patterns(std::span<const Leaf> leaves, const Selection& selection) {
  std::vector<std::string> notes;
  if (selection.include.empty() && selection.exclude.empty() && selection.remap.empty()) return {};
  Items items = items_of(leaves);
  const auto check = [&](std::string_view option, const std::string& text) {
    const Pattern pattern(text);
    const auto matches = [&](const Item& item) { return pattern.matches(item.name); };
    if (std::ranges::none_of(items, matches)) notes.push_back(idle_pattern_note(option, text));
  };
  for (const std::string& text : selection.include) check("include", text);
  for (const std::string& text : selection.exclude) check("exclude", text);
  for (const auto& rule : selection.remap) {
    check("remap", rule.first);
    if (&rule != &selection.remap.back()) remap(items, {rule});
  }
  return notes;
}

void apply_selection(Items& items, std::span<const Branch> branches, const Selection& selection) {
  if (selection.filters()) filter(items, selection);
  remap(items, selection.remap);
  if (selection.compact_indices) compact_indices(items, branches);
  if (selection.renames()) expect_distinct_names(items);
}

Checkpoint select(const Checkpoint& source, const Selection& selection) {
  return select(source, selection, {}, {}, {});
}

Checkpoint select(const Checkpoint& source, const Selection& selection,
                  std::span<const Transform> transforms, std::optional<DType> precision,
                  const TransferOptions& options) {
  Checkpoint root = source[selection.top_level_key.value_or("")];
  if (!selection.filters() && !selection.renames() && transforms.empty() && !precision) return root;
  root = with_hidden_tensors(root, selection);
  const Subtree& subtree = Internal::subtree(root);
  const Names& names = subtree.names();
  Items items = items_of(names.leaves);
  apply_selection(items, names.branches, selection);
  const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
  for (std::string& note : idle_patterns(names.leaves, selection)) tree->add_note(std::move(note));
  RuleResults results;
  apply_all_transforms(items, transforms,
                       {.results = results,
                        .notes = tree->notes,
                        .transfer = options,
                        .has_precision = precision.has_value()});
  if (precision) apply_precision(items, *precision);
  return rebuild(Internal::checkpoint(tree, subtree.root, subtree.path), names, items);
}

}  // namespace statedict::detail
