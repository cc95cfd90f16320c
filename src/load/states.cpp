#include "load/states.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "base/text.hpp"
#include "items/wrappers.hpp"
#include "tree/clone.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

using Prefix = std::optional<std::string_view>;

std::string_view take_segment(std::string_view& name) {
  const std::string_view segment = name.substr(0, name.find('.'));
  name.remove_prefix(std::min(segment.size() + 1, name.size()));
  return segment;
}

// The start of `whole` that became `name`, if the rest is as it was.
Prefix by_its_rest(std::string_view name, std::string_view renamed, std::string_view whole) {
  const std::string_view rest = renamed.substr(name.size());
  if (whole == rest.substr(std::min<std::size_t>(1, rest.size()))) return "";
  return whole.ends_with(rest) ? Prefix(whole.substr(0, whole.size() - rest.size())) : std::nullopt;
}

// The start of `whole` that is `name`, but for wrappers and the values of indices.
Prefix by_its_segments(std::string_view name, std::string_view whole) {
  const char* end = whole.data();
  for (std::string_view left = whole; !name.empty();) {
    const std::string_view wanted = take_segment(name);
    std::string_view found = take_segment(left);
    while (found != wanted && (is_wrapper(found) || found == kParallelWrapper)) {
      found = take_segment(left);
    }
    if (found != wanted && !(parse_index(found) && parse_index(wanted))) return std::nullopt;
    end = found.data() + found.size();
  }
  return std::string_view(whole.data(), end);
}

// What `find` gives for every one of the state's items, if that is the same.
template <class Find>
Prefix agreed(const StateField& state, const Find& find) {
  const Prefix first = find(*state.items[0]);
  const auto agrees = [&](const Item* item) { return find(*item) == first; };
  return std::ranges::all_of(state.items, agrees) ? first : std::nullopt;
}

const char* locate(StateField& state, std::size_t prefix_length, bool remapped) {
  const auto is_changed = [](const Item* item) {
    return item->transformed && (item->shard_axis < 0 || item->is_rearranged);
  };
  if (std::ranges::any_of(state.items, is_changed)) {
    return "it takes its subtree as the file has it, so no transform can reach inside";
  }
  const auto whole = [&](const Item& item) { return item.leaf->name.substr(prefix_length); };
  Prefix found;
  if (remapped && !state.name.empty()) {
    found = agreed(
        state, [&](const Item& item) { return by_its_rest(state.name, item.name, whole(item)); });
  }
  if (!found) {
    found =
        agreed(state, [&](const Item& item) { return by_its_segments(state.name, whole(item)); });
  }
  if (!found) return "it takes one subtree as the file has it, and the remap leaves no such one";
  state.original = *found;
  return nullptr;
}

}  // namespace

Checkpoint subtree_for(const StateField& state, const Checkpoint& root) {
  Checkpoint whole = root[state.original];
  std::map<const LazyTensor*, TensorPtr> parts;
  for (const Item* const item : state.items) {
    if (item->transformed)
      parts.emplace(item->leaf->value->get<TensorValue>()->tensor.get(), item->tensor);
  }
  if (parts.empty()) return whole;
  const Subtree& subtree = Internal::subtree(whole);
  const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
  const Clone copy = clone(*subtree.root, *tree);
  for (TensorValue* const node : copy.tensors) {
    if (const auto part = parts.find(node->tensor.get()); part != parts.end())
      node->tensor = part->second;
  }
  return Internal::checkpoint(tree, copy.root, subtree.path);
}

void locate_states(Match& match, std::size_t prefix_length, bool remapped) {
  std::vector<StateField> located;
  for (StateField& state : match.states) {
    if (const char* const problem = locate(state, prefix_length, remapped)) {
      match.mismatches.push_back({state.name, problem});
    } else {
      located.push_back(std::move(state));
    }
  }
  match.states = std::move(located);
}

}  // namespace statedict::detail
