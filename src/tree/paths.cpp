#include "tree/paths.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// Whether `name` is "`prefix`." and more.
bool continues(std::string_view name, std::string_view prefix) {
  return name.size() > prefix.size() && name[prefix.size()] == '.' && name.starts_with(prefix);
}

struct Matches {
  std::vector<const Value*> exact;
  std::vector<Child> below;  // Flat keys that continue the path, with what is left of each.
};

Matches match(const Value& root, std::string_view path, const Limits& limits) {
  Matches matches;
  WalkGuard guard(limits);
  std::vector<std::pair<const Value*, std::string_view>> pending = {{&root, path}};
  while (!pending.empty()) {
    const auto [value, rest] = pending.back();
    pending.pop_back();
    const auto consider = [&, rest = rest](std::string_view segment, const Value* child) {
      guard.visit();
      if (segment == rest) {
        matches.exact.push_back(child);
      } else if (continues(rest, segment)) {
        pending.emplace_back(child, rest.substr(segment.size() + 1));
      } else if (continues(segment, rest)) {
        matches.below.push_back({std::string(segment.substr(rest.size() + 1)), child});
      }
    };
    if (const auto* sequence = value->get<Sequence>()) {
      const std::string_view segment = rest.substr(0, rest.find('.'));
      const std::optional<std::uint64_t> index = parse_index(segment);
      if (index && *index < sequence->items.size()) consider(segment, sequence->items[*index]);
    } else if (const auto* dict = value->get<Dict>();
               dict != nullptr && dict->unlisted == nullptr &&
               std::ranges::all_of(dict->items, is_named_alone)) {
      for (const auto& [key, child] : dict->items) {
        const auto* text = key->get<String>();
        text != nullptr ? consider(*text, child) : consider(key_text(*key), child);
      }
    } else {
      for (const Child& child : addressable_children(*value)) consider(child.segment, child.value);
    }
  }
  return matches;
}

}  // namespace

std::vector<Child> addressable_children(const Value& value) {
  std::vector<Child> all = children(value);
  if (const auto* tensor = value.get<TensorValue>()) {
    for (const Value* dict : {tensor->parts, tensor->attributes}) {
      if (dict != nullptr) std::ranges::move(children(*dict), std::back_inserter(all));
    }
  }
  if (const auto* dict = value.get<Dict>(); dict != nullptr && dict->unlisted != nullptr) {
    std::ranges::move(children(*dict->unlisted), std::back_inserter(all));
  }
  if (const auto* object = value.get<Object>()) {
    for (const auto& [key, child] : object->unlisted) all.push_back({key_text(*key), child});
  }
  return all;
}

std::optional<Checkpoint> find_subtree(const Checkpoint& root, std::string_view path) {
  const Subtree& from = Internal::subtree(root);
  if (path.empty() || (path == kBareTensorName && from.root->is<TensorValue>())) return root;
  Matches matches = match(*from.root, path, from.tree->limits);
  if (matches.exact.empty() && matches.below.empty()) return std::nullopt;

  std::string name = join_name(from.path, path);
  const auto leaf = std::ranges::find_if(matches.exact, [](auto* v) { return !is_container(*v); });
  if (leaf != matches.exact.end()) return Internal::checkpoint(from.tree, *leaf, std::move(name));
  if (matches.exact.size() == 1) {
    return Internal::checkpoint(from.tree, matches.exact[0], std::move(name));
  }

  // The path's values lie in several places, so they get a dict of their own.
  const std::shared_ptr<Tree> tree = Tree::derived_from(from.tree);
  Dict gathered;
  const auto gather = [&](std::vector<Child> found) {
    for (Child& child : found) {
      gathered.items.emplace_back(tree->add(std::move(child.segment)), child.value);
    }
  };
  for (const Value* container : matches.exact) gather(children(*container));
  if (matches.exact.empty()) gather(std::move(matches.below));
  return Internal::checkpoint(tree, tree->add(std::move(gathered)), std::move(name));
}

}  // namespace statedict::detail
