#include "items/rebuild.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "base/text.hpp"
#include "items/levels.hpp"
#include "pickle/python_types.hpp"
#include "tree/plain.hpp"
#include "tree/references.hpp"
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
    const Value& value = *item.leaf->value;
    // An empty dict is a leaf, and its `_metadata` may be anything.
    const auto* dict = value.get<Dict>();
    if (dict != nullptr && dict->metadata != nullptr) {
      return tree_.add(Value{Dict{.metadata = checked(*dict->metadata)}, value.python_type});
    }
    const auto* node = value.get<TensorValue>();
    if (node == nullptr) return &value;
    // A module's parameters become the plain tensors of its `state_dict()`.
    const bool is_detached = item.transformed || (item.leaf->parent != kNoParent &&
                                                  branches_[item.leaf->parent].value->is<Object>());
    const PythonType type = is_detached ? PythonType::plain : value.python_type;
    if (node->tensor == item.tensor && node->coding == item.coding && type == value.python_type)
      return &value;
    return tree_.add(Value{TensorValue{.tensor = item.tensor, .coding = item.coding}, type});
  }

  const Value* run(const Items& items) {
    copies_[0] = add_container(branches_[0]);
    const auto is_renamed = [](const Item& one) {
      return one.selected && one.name != one.leaf->name;
    };
    renamed_ = std::ranges::any_of(items, is_renamed);
    NameIndex names(renamed_ ? items.size() : 0);
    for (const Item& item : items) {
      if (renamed_ && item.selected) names.insert(item.name, 0);
    }
    for (const Item& item : items) {
      if (item.selected) renamed_ ? add_by_name(item, names) : add_in_place(item);
    }
    // Children first, since a set asks what its elements are.
    for (auto made = containers_.rbegin(); made != containers_.rend(); ++made) {
      restore_kind(*made->original, *made->copy);
    }
    return copies_[0]->copy;
  }

 private:
  // Every container starts as a dict, made when something is first put into it.
  struct Container {
    const Value* original;
    Value* copy;

    void add(const Value* key, const Value* value) const {
      copy->get<Dict>()->items.emplace_back(key, value);
    }
  };

  const Container* add_container(const Place& original) {
    return &containers_.emplace_back(Container{original.value, tree_.add(Dict{})});
  }

  void add_in_place(const Item& item) {
    std::vector<std::size_t> absent;
    for (std::size_t at = item.leaf->parent; copies_[at] == nullptr; at = branches_[at].parent) {
      absent.push_back(at);
    }
    const auto put = [&](const Place& place, const Value* value) {
      const Container& parent = *copies_[place.parent];
      parent.add(key_of({own_name(place, branches_), &place}, parent), value);
    };
    for (; !absent.empty(); absent.pop_back()) {
      const Branch& branch = branches_[absent.back()];
      put(branch, (copies_[absent.back()] = add_container(branch))->copy);
    }
    put(*item.leaf, value_of(item));
  }

  // Renaming can move items into one container, or give a container the name of a value.
  void add_by_name(const Item& item, const NameIndex& values) {
    const Container* parent = copies_[0];
    const char* begin = item.name.data();
    for (Level level : levels_of(item, branches_)) {
      const char* const end = level.text.data() + level.text.size();
      level.text = {begin, end};
      if (level.place == item.leaf) return parent->add(key_of(level, *parent), value_of(item));
      if (values.find({item.name.data(), end})) continue;
      const Container*& child = children_[{parent, level.text}];
      if (child == nullptr) {
        child = add_container(*level.place);
        parent->add(key_of(level, *parent), child->copy);
      }
      parent = child;
      begin = end + 1;
    }
  }

  const Value* key_of(const Level& level, const Container& parent) {
    const Value* const key = dict_key(*level.place, branches_);
    if (sequence_type(*parent.original)) {
      if (const auto index = parse_index(level.text)) {
        return tree_.add(static_cast<std::int64_t>(*index));
      }
    } else if (key != nullptr && level.text == own_name(*level.place, branches_) &&
               is_plain_key(*key)) {
      return key;
    }
    if (const auto number = integer_key(level, branches_)) return tree_.add(*number);
    return tree_.add(level.text);
  }

  void restore_kind(const Value& original, Value& copy) {
    Dict& dict = *copy.get<Dict>();
    if (const auto* before = original.get<Dict>()) {
      copy.python_type = original.python_type;
      // `_metadata` is keyed by module names, which a renaming would leave stale.
      if (!renamed_ && before->metadata != nullptr) dict.metadata = checked(*before->metadata);
    } else if (const std::optional<Sequence::Type> type = sequence_type(original)) {
      Sequence restored{*type};
      for (const auto& [key, value] : dict.items) {
        const auto* index = key->get<std::int64_t>();
        if (index == nullptr || *index != std::ssize(restored.items)) return;
        restored.items.push_back(value);
      }
      const auto is_hashable = [](const Value* item) { return is_plain_key(*item); };
      if (type == Sequence::Type::set &&
          !(std::ranges::all_of(original.get<Sequence>()->items, is_hashable) &&
            std::ranges::all_of(restored.items, is_hashable))) {
        restored.type = Sequence::Type::list;
      }
      if (as_complex(original) && restored.items == original.get<Object>()->arguments) {
        copy = shallow_copy(original);
      } else {
        copy.data = std::move(restored);
        if (can_be_given(original.python_type, copy)) copy.python_type = original.python_type;
      }
    }
  }

  const Value* checked(const Value& metadata) {
    const auto [known, is_new] = metadata_.try_emplace(&metadata);
    if (is_new && is_plain_metadata(metadata)) known->second = &metadata;
    return known->second;
  }

  Tree& tree_;
  const std::vector<Branch>& branches_;
  std::deque<Container> containers_;
  std::vector<const Container*> copies_;  // Of each branch, while nothing is renamed.
  std::map<std::pair<const Container*, std::string_view>, const Container*> children_;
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
    if (item.selected) dict.items.emplace_back(tree.add(item.name), builder.value_of(item));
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
  return Internal::checkpoint(tree, builder.run(items), subtree.path);
}

}  // namespace statedict::detail
