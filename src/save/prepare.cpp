#include "save/prepare.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "model/describe.hpp"
#include "steps/pattern.hpp"
#include "steps/rebuild.hpp"
#include "steps/rules.hpp"
#include "steps/select.hpp"
#include "tensor/derived.hpp"
#include "tree/plain.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

auto has_type(const TypeId& type) {
  return [&type](const Owners& owners) { return *owners.type == type; };
}

// A load's list of transforms is easily given to a save too, where the model holds only its part.
void note_second_cuts(const Items& items, std::span<const Transform> transforms,
                      std::vector<std::string>& notes) {
  const auto cuts = [](const Transform& one) { return Rule::of(one).type == Rule::Type::shard; };
  const auto is_of_model = [](const Item& item) {
    return item.selected && item.transformed && file_behind(*item.tensor) == nullptr;
  };
  if (std::ranges::none_of(transforms, cuts) || std::ranges::none_of(items, is_of_model)) return;
  notes.emplace_back(
      "mpi::shard cuts the model's tensors as they are saved; if a load has cut them already, the "
      "file gets only a part of this rank's shard, so leave that rule out");
}

void transform(Items& items, const std::vector<Owners>& owners, const SaveOptions& options,
               bool has_shards, std::vector<std::string>& notes) {
  const auto find_owners = [&](const TypeId& type, const Items&) {
    return *std::ranges::find_if(owners, has_type(type));
  };
  RuleResults results;
  apply_all_transforms(items, options.transforms,
                       {results,
                        notes,
                        find_owners,
                        true,
                        {options.verify_checksums, options.threads},
                        options.precision.has_value(),
                        has_shards});
  if (!owners.empty() && !owners[0].untyped.empty()) {
    notes.push_back("rules by type do not reach into a checkpoint, which has no types: " +
                    list_text(owners[0].untyped));
  }
  if (!has_shards) note_second_cuts(items, options.transforms, notes);

  const std::vector<Pattern> spared(options.keep_precision.begin(), options.keep_precision.end());
  for (std::size_t i = 0; i < spared.size(); ++i) {
    const auto is_spared = [&](const Item& item) { return spared[i].matches(item.name); };
    if (std::ranges::any_of(items, is_spared)) continue;
    notes.push_back(idle_pattern_note("keep_precision (--keep-dtype)", options.keep_precision[i]));
  }
  if (!options.precision) return;
  // Asking for a precision asks for values, even if it is the float32 that blocks decode to.
  for (Item& item : items) {
    const BlockForm form = item.tensor ? block_form(*item.tensor) : BlockForm{};
    const auto spares = [&](const Pattern& pattern) { return pattern.matches(item.name); };
    if (form.type == nullptr || form.was_asked_for || std::ranges::any_of(spared, spares)) continue;
    item.tensor = std::make_shared<LazyTensor>(without_blocks(*item.tensor));
  }
  apply_precision(items, *options.precision, spared);
}

// Those of a module's parameter do not count, since its `state_dict()` drops them too.
bool has_own_attributes(const Leaf& leaf, const Names& names) {
  const Value* const attributes = leaf.value->get<TensorValue>()->attributes;
  return attributes != nullptr && !attributes->get<Dict>()->items.empty() &&
         (leaf.parent == kNoParent || !names.branches[leaf.parent].value->is<Object>());
}

// `rebuild` turns objects with children into containers. This replaces the others, and says both.
void replace_objects(Names& names, const Items& items, Tree& tree,
                     std::vector<std::string>& notes) {
  std::set<std::string> classes;
  std::vector<std::string> densified;
  std::vector<std::string> stripped;
  std::vector<bool> seen(names.branches.size());
  for (const Item& item : items) {
    if (!item.selected) continue;
    Leaf& leaf = names.leaves[item.leaf - names.leaves.data()];
    if (const auto* global = leaf.value->get<Global>();
        global != nullptr && !is_torch_constant(global->name)) {
      classes.insert(global->name);
      leaf.value = tree.add(global->name);
    } else if (const auto* object = leaf.value->get<Object>()) {
      classes.insert(object->class_name);
      leaf.value = tree.add(detail::Dict{});
    } else if (item.tensor && leaf.value->get<TensorValue>()->parts != nullptr) {
      densified.emplace_back(item.name);
    } else if (item.tensor && has_own_attributes(leaf, names)) {
      stripped.emplace_back(item.name);
    }
    for (std::size_t at = leaf.parent; at != kNoParent && !seen[at];
         at = names.branches[at].parent) {
      seen[at] = true;
      const Value& value = *names.branches[at].value;
      if (value.is<Object>() && !as_complex(value)) classes.insert(value.get<Object>()->class_name);
    }
  }
  if (!classes.empty()) {
    notes.push_back("Python objects are written as plain data: " +
                    list_text(std::vector(classes.begin(), classes.end())));
  }
  if (!densified.empty()) {
    notes.push_back("sparse and quantized tensors are written as dense ones: " +
                    list_text(densified));
  }
  if (!stripped.empty()) {
    notes.push_back("these tensors are written without their attributes: " + list_text(stripped));
  }
}

}  // namespace

std::vector<Owners> owners_for(const Field& model, const SaveOptions& options) {
  std::vector<Owners> all;
  for (const Transform& transform : options.transforms) {
    const TypeId* const type = Rule::of(transform).owner();
    if (type == nullptr || std::ranges::any_of(all, has_type(*type))) continue;
    all.push_back(owners_below(model, *type, options.top_level_key.value_or("")));
  }
  return all;
}

Checkpoint prepare_save(const Field& model, const SaveOptions& options,
                        std::vector<std::string>& notes, const std::vector<Owners>& owners,
                        ShardAxes* shard_axes) {
  const Checkpoint root = describe(model)[options.top_level_key.value_or("")];
  const Subtree& subtree = Internal::subtree(root);
  const Selection selection = selection_of(options);
  Names names = names_for(root, selection);
  Items items = items_of(names.leaves);
  apply_selection(items, names.branches, selection);
  for (const auto& more : {root.notes(), idle_patterns(names.leaves, selection)}) {
    notes.insert(notes.end(), more.begin(), more.end());
  }
  if (selection.filters() && std::ranges::none_of(items, &Item::selected)) {
    fail(ErrorKind::not_found, "the filters leave nothing to save");
  }
  transform(items, owners.empty() ? owners_for(model, options) : owners, options,
            shard_axes != nullptr, notes);
  for (const Item& item : items) {
    if (shard_axes != nullptr && item.selected && item.shard_axis >= 0)
      shard_axes->emplace(item.name, item.shard_axis);
  }
  const std::shared_ptr<Tree> plain = Tree::derived_from(subtree.tree);
  replace_objects(names, items, *plain, notes);
  return rebuild(Internal::checkpoint(plain, subtree.root), names, items);
}

}  // namespace statedict::detail
