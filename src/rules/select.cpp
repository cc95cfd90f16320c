#include "rules/select.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/text.hpp"
#include "rules/pattern.hpp"
#include "rules/rebuild.hpp"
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

// Items that are filtered out count too, or leaving one layer out would shift the others.
void compact_indices(Items& items) {
  // A parent is the index before it and the text since then, so that keys stay short at any depth.
  using Parent = std::pair<const void*, std::string_view>;
  std::map<Parent, std::map<std::uint64_t, std::uint64_t>> ranks;
  const auto for_each_segment = [&](std::string_view name, const auto& visit) {
    const void* outer = nullptr;
    for (std::size_t since = 0, begin = 0; begin <= name.size();) {
      const std::size_t end = std::min(name.find('.', begin), name.size());
      const std::string_view segment = name.substr(begin, end - begin);
      const std::uint64_t* rank = nullptr;
      if (const std::optional<std::uint64_t> index = parse_index(segment)) {
        outer = rank = &ranks[{outer, name.substr(since, begin - since)}][*index];
        since = end;
      }
      visit(segment, rank);
      begin = end + 1;
    }
  };
  for (const Item& item : items) for_each_segment(item.name, [](auto&&...) {});
  for (auto& [parent, indices] : ranks) {
    std::uint64_t next = 0;
    for (auto& [index, rank] : indices) rank = next++;
  }
  std::vector<std::string> names(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    for_each_segment(items[i].name, [&](std::string_view segment, const std::uint64_t* rank) {
      names[i] += rank != nullptr ? std::to_string(*rank) : std::string(segment);
      names[i] += '.';
    });
    names[i].pop_back();
  }
  for (std::size_t i = 0; i < items.size(); ++i) items[i].rename(std::move(names[i]));
}

}  // namespace

void apply_selection(Items& items, const Selection& selection) {
  if (selection.filters()) filter(items, selection);
  remap(items, selection.remap);
  if (selection.compact_indices) compact_indices(items);
  if (selection.renames()) expect_distinct_names(items);
}

Checkpoint select(const Checkpoint& source, const Selection& selection) {
  Checkpoint root = source[selection.top_level_key.value_or("")];
  if (!selection.filters() && !selection.renames()) return root;
  const Names& names = Internal::subtree(root).names();
  Items items = items_of(names.leaves);
  apply_selection(items, selection);
  return rebuild(root, names, items);
}

}  // namespace statedict::detail
