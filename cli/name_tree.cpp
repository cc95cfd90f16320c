#include "name_tree.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/text.hpp"
#include "tree/repr.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

// The rest of a deeper name stays one segment, which bounds indentation and recursion.
constexpr std::size_t kDeepest = 24;

struct Numbered {
  std::string_view stem;
  std::uint64_t number;
};

// "block12" is the stem "block" and 12.
std::optional<Numbered> split_number(std::string_view segment) {
  const std::size_t start = segment.find_last_not_of("0123456789") + 1;
  const std::optional<std::uint64_t> number = parse_index(segment.substr(start));
  if (!number) return std::nullopt;
  return Numbered{segment.substr(0, start), *number};
}

// As a shell would expand them: "{0..31}", "{0..30..2}" or "{0,1,5..8}".
std::string numbers_text(std::vector<std::uint64_t> numbers) {
  std::ranges::sort(numbers);
  const std::uint64_t step = numbers[1] - numbers[0];
  const auto uneven = [step](std::uint64_t a, std::uint64_t b) { return b - a != step; };
  if (step > 1 && numbers.size() > 3 &&
      std::ranges::adjacent_find(numbers, uneven) == numbers.end()) {
    return fmt::format("{{{}..{}..{}}}", numbers.front(), numbers.back(), step);
  }
  std::string text;
  for (std::size_t first = 0; first < numbers.size();) {
    std::size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? '{' : ',', numbers[first]);
    if (last - first < 2) last = first;
    if (last > first) text += fmt::format("..{}", numbers[last]);
    first = last + 1;
  }
  return printable(text, 60) + "}";
}

// Everything that the tree shows of an item, but its name.
std::string look_of(const Item& item, bool minds_ties) {
  if (!item.tensor) return "=" + value_text(item);
  std::string look = fmt::format("{} {}", type_text(*item.tensor), shape_text(item));
  if (item.tied_to && minds_ties) look += fmt::format(" tied {}", *item.tied_to);
  if (item.tensor->failure) look += item.tensor->failure->what();
  return look;
}

}  // namespace

std::string value_text(const Item& item) { return repr(*item.value, 80); }

std::string shape_text(const Item& item) {
  const Extents shape = item.tensor->shape;
  if (shape.size() <= kMaxRank) return detail::shape_text(shape);
  return fmt::format("[{} axes]", shape.size());
}

NameTree::NameTree(const Inventory& inventory, bool fold)
    : fold_(fold),
      is_recording_(
          std::ranges::all_of(inventory.items,
                              [](const Item& item) {
                                return item.name.find(":input") != std::string_view::npos ||
                                       item.name.find(":output") != std::string_view::npos;
                              })),
      nodes_(1) {
  for (std::size_t i = 0; i < inventory.items.size(); ++i) add_item(inventory.items[i].name, i);
  for (const Branch& branch : inventory.branches) {
    const auto* object = branch.value->get<Object>();
    if (object == nullptr || branch.parent == kNoParent) continue;
    const auto found = branches_.find(branch.name);
    if (found != branches_.end()) nodes_[found->second].class_name = object->class_name;
  }
  classify(inventory);
}

std::size_t NameTree::add_node(std::size_t parent, std::string_view segment) {
  nodes_[parent].children.push_back(nodes_.size());
  nodes_.push_back({segment});
  return nodes_.size() - 1;
}

void NameTree::add_item(std::string_view name, std::size_t item) {
  std::size_t parent = 0;
  std::size_t start = 0;
  for (std::size_t depth = 0; depth < kDeepest; ++depth) {
    // In a recording, "0#2:input" lies below "0", so that a layer is one node.
    const std::size_t dot =
        is_recording_ && start < name.size() && name[start] != ':' && name[start] != '#'
            ? name.find_first_of(".#:", start)
            : name.find('.', start);
    if (dot == std::string_view::npos) break;
    const auto [branch, is_new] = branches_.try_emplace(name.substr(0, dot));
    if (is_new) branch->second = add_node(parent, name.substr(start, dot - start));
    parent = branch->second;
    start = dot + (name[dot] == '.' ? 1 : 0);
  }
  nodes_[add_node(parent, name.substr(start))].item = item;
}

// A node comes after its parent, so one pass from the end sees children first.
void NameTree::classify(const Inventory& inventory) {
  std::unordered_map<std::string, std::size_t> looks;
  for (std::size_t i = nodes_.size(); i-- > 0;) {
    Node& node = nodes_[i];
    if (node.item) node.totals = totals_of(inventory.items[*node.item]);
    for (const std::size_t child : node.children) node.totals += nodes_[child].totals;
    if (!fold_) continue;
    std::string look = node.item ? look_of(inventory.items[*node.item], !is_recording_)
                                 : "." + printable(node.class_name);
    for (const std::size_t child : node.children) {
      const std::string_view segment = nodes_[child].segment;
      // A KV cache grows from layer to layer, which does not make the layers differ.
      if (is_recording_ && segment == "__class__") break;
      look += fmt::format(" {} {} {}", nodes_[child].look, segment.size(), segment);
    }
    node.look = looks.try_emplace(std::move(look), looks.size()).first->second;
  }
}

std::vector<NameTree::Group> NameTree::groups(const Node& parent) const {
  struct Family {
    std::vector<std::uint64_t> numbers;
    bool listed = false;
  };
  std::map<std::pair<std::string_view, std::size_t>, Family> families;
  for (const std::size_t child : parent.children) {
    const Node& node = nodes_[child];
    if (const auto numbered = fold_ ? split_number(node.segment) : std::nullopt) {
      families[{numbered->stem, node.look}].numbers.push_back(numbered->number);
    }
  }
  std::vector<Group> groups;
  for (const std::size_t child : parent.children) {
    const Node& node = nodes_[child];
    const auto numbered = fold_ ? split_number(node.segment) : std::nullopt;
    Family* const family = numbered ? &families[{numbered->stem, node.look}] : nullptr;
    // A pair such as fc1 and fc2 is rarely a repetition.
    if (!numbered || family->numbers.size() < (numbered->stem.empty() ? 2U : 3U)) {
      groups.push_back({&node, node.segment.empty() ? "''" : printable(node.segment), 1});
    } else if (!std::exchange(family->listed, true)) {
      groups.push_back({&node, printable(numbered->stem) + numbers_text(family->numbers),
                        family->numbers.size()});
    }
  }
  return groups;
}

}  // namespace statedict::cli
