#include "rules/rebuild.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "tree/plain.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// An object that has only arguments, such as a named tuple, or only elements, counts as one too.
std::optional<Sequence::Type> sequence_type(const Value& value) {
  if (const auto* sequence = value.get<Sequence>()) return sequence->type;
  const auto* object = value.get<Object>();
  if (object == nullptr || object->state != nullptr || !object->items.empty() ||
      !object->keywords.empty() || object->arguments.empty() == object->elements.empty()) {
    return std::nullopt;
  }
  return object->elements.empty() ? Sequence::Type::tuple : Sequence::Type::list;
}

class Builder {
 public:
  Builder(Tree& tree, const Names& names)
      : tree_(tree), branches_(names.branches), copies_(names.branches.size()) {}

  const Value* value_of(const Item& item) {
    // An empty dict is a leaf, and its `_metadata` may be anything.
    const auto* dict = item.leaf->value->get<Dict>();
    if (dict != nullptr && dict->metadata != nullptr) {
      return tree_.add(Dict{.metadata = checked(*dict->metadata), .ordered = dict->ordered});
    }
    const auto* node = item.leaf->value->get<TensorValue>();
    if (node == nullptr || node->tensor == item.tensor) return item.leaf->value;
    return tree_.add(TensorValue{item.tensor});
  }

  void add(const Item& item) {
    const Leaf& leaf = *item.leaf;
    if (item.name == leaf.name) {
      copy_of(leaf.parent).items.emplace_back(key_of(leaf), value_of(item));
      return;
    }
    renamed_ = true;
    std::size_t holder = leaf.parent;
    while (!leads_to(branches_[holder], item.name)) holder = branches_[holder].parent;
    std::string_view key = item.name.substr(branches_[holder].prefix_length());
    Dict* dict = &copy_of(holder);
    // If only the path to the item's own dict changed, that dict moves as a whole.
    const std::string own =
        '.' + std::string(leaf.name.substr(branches_[leaf.parent].prefix_length()));
    if (holder != leaf.parent && key.ends_with(own)) {
      const std::string path(key.substr(0, key.size() - own.size()));
      Value*& moved = moved_[{holder, path}];
      if (moved == nullptr) dict->items.emplace_back(tree_.add(path), moved = tree_.add(Dict{}));
      dict = moved->get<Dict>();
      key.remove_prefix(path.size() + 1);
    }
    const bool is_index = sequence_type(*branches_[holder].value) && parse_index(key);
    dict->items.emplace_back(is_index ? tree_.add(static_cast<std::int64_t>(*parse_index(key)))
                                      : tree_.add(std::string(key)),
                             value_of(item));
  }

  const Value* finish() {
    copy_of(0);
    for (std::size_t i = 0; i < branches_.size(); ++i) {
      if (copies_[i] != nullptr) restore_kind(*branches_[i].value, *copies_[i]);
    }
    return copies_[0];
  }

 private:
  static bool leads_to(const Branch& branch, std::string_view name) {
    return branch.parent == kNoParent ||
           (name.starts_with(branch.name) && name.substr(branch.name.size()).starts_with('.'));
  }

  const Value* key_of(const Place& place) {
    const Branch& parent = branches_[place.parent];
    const auto* dict = parent.value->get<Dict>();
    if (dict != nullptr && is_plain_key(*dict->items[place.index].first)) {
      return dict->items[place.index].first;
    }
    if (sequence_type(*parent.value)) return tree_.add(static_cast<std::int64_t>(place.index));
    return tree_.add(std::string(place.name.substr(parent.prefix_length())));
  }

  // Every container starts as a dict, made when something is first put into it.
  Dict& copy_of(std::size_t branch) {
    std::vector<std::size_t> absent;
    for (std::size_t at = branch; at != kNoParent && copies_[at] == nullptr;
         at = branches_[at].parent) {
      absent.push_back(at);
    }
    for (; !absent.empty(); absent.pop_back()) {
      const Branch& original = branches_[absent.back()];
      Value* const copy = copies_[absent.back()] = tree_.add(Dict{});
      if (original.parent == kNoParent) continue;
      copies_[original.parent]->get<Dict>()->items.emplace_back(key_of(original), copy);
    }
    return *copies_[branch]->get<Dict>();
  }

  void restore_kind(const Value& original, Value& copy) {
    Dict& dict = *copy.get<Dict>();
    if (const auto* before = original.get<Dict>()) {
      dict.ordered = before->ordered;
      // `_metadata` is keyed by module names, which a renaming would leave stale.
      if (!renamed_ && before->metadata != nullptr) dict.metadata = checked(*before->metadata);
    } else if (const std::optional<Sequence::Type> type = sequence_type(original)) {
      Sequence restored{*type};
      for (const auto& [key, value] : dict.items) {
        const auto* index = key->get<std::int64_t>();
        if (index == nullptr || *index != std::ssize(restored.items)) return;
        restored.items.push_back(value);
        if (type == Sequence::Type::set && !is_plain_key(*value))
          restored.type = Sequence::Type::list;
      }
      copy.data = std::move(restored);
    }
  }

  const Value* checked(const Value& metadata) {
    const auto [known, is_new] = metadata_.try_emplace(&metadata);
    if (is_new && is_plain_metadata(metadata)) known->second = &metadata;
    return known->second;
  }

  Tree& tree_;
  const std::vector<Branch>& branches_;
  std::vector<Value*> copies_;
  std::map<std::pair<std::size_t, std::string>, Value*> moved_;
  std::map<const Value*, const Value*> metadata_;
  bool renamed_ = false;
};

// The root was itself a leaf. It stays one unless it was renamed, split or left out.
const Value* rebuild_leaf(Tree& tree, Builder& builder, const Items& items) {
  if (items.size() == 1 && items[0].selected && items[0].name == items[0].leaf->name) {
    return builder.value_of(items[0]);
  }
  Dict dict;
  for (const Item& item : items) {
    if (item.selected)
      dict.items.emplace_back(tree.add(std::string(item.name)), builder.value_of(item));
  }
  return tree.add(std::move(dict));
}

}  // namespace

Checkpoint rebuild(const Checkpoint& source, const Names& names, const Items& items) {
  const Subtree& subtree = Internal::subtree(source);
  const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
  Builder builder(*tree, names);
  if (names.branches.empty()) {
    return Internal::checkpoint(tree, rebuild_leaf(*tree, builder, items), subtree.path);
  }
  for (const Item& item : items) {
    if (item.selected) builder.add(item);
  }
  return Internal::checkpoint(tree, builder.finish(), subtree.path);
}

}  // namespace statedict::detail
