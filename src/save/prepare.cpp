#include "save/prepare.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/codes.hpp"
#include "hf/model_info.hpp"
#include "llama/mixture.hpp"
#include "llama/steps.hpp"
#include "model/describe.hpp"
#include "steps/driver.hpp"
#include "tensor/derived.hpp"
#include "tree/plain.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

auto has_type(const TypeId& type) {
  return [&type](const Owners& owners) { return *owners.type == type; };
}

// A load's list of transforms is easily given to a save too, where the model holds only its part.
void expect_no_second_cut(const Items& items, std::span<const Transform> transforms) {
  const auto cuts = [](const Transform& one) { return Rule::of(one).type == Rule::Type::shard; };
  const auto is_of_model = [](const Item& item) {
    return item.selected && item.shard_axis >= 0 && file_behind(*item.tensor) == nullptr;
  };
  if (std::ranges::none_of(transforms, cuts) || std::ranges::none_of(items, is_of_model)) return;
  fail(ErrorKind::invalid_argument,
       "mpi::shard would cut tensors that a load may have cut already; leave it out, or use "
       "transform::shard to cut a whole model");
}

void run_save_steps(Draft& draft, const std::vector<Owners>& owners, const SaveOptions& options,
                    bool has_shards, const ModelTarget& target) {
  const auto find_owners = [&](const TypeId& type, const Items&) {
    return *std::ranges::find_if(owners, has_type(type));
  };
  std::vector<Transform> steps = steps_of(selection_of(options), options.transforms, {});
  const bool may_convert =
      options.format == Format::gguf || (target.is_folder && target.config_from == nullptr);
  if (options.family != "none" && (may_convert || !options.family.empty()))
    steps.push_back(family_step(options, target.is_folder, target.config_from));
  std::ranges::copy(steps_of({}, {}, options.precision, options.keep_precision),
                    std::back_inserter(steps));
  if (!options.outtype.empty() || !options.imatrix.empty()) steps.push_back(mixing(options));
  for (const auto& [key, text] : options.metadata)
    steps.push_back(transform::set_metadata(key, text));
  RuleResults results;
  run_steps(draft, steps,
            {.results = results,
             .purpose = options.format == Format::gguf ? Purpose::gguf : Purpose::file,
             .transfer = {options.verify_checksums, options.threads},
             .find_owners = find_owners,
             .saving = true,
             .has_precision = options.precision.has_value(),
             .has_shards = has_shards});
  if (draft.is_filtered && std::ranges::none_of(draft.items, &Item::selected))
    fail(ErrorKind::not_found, "the filters leave nothing to save; {}", draft.names_text());
  if (!owners.empty() && !owners[0].untyped.empty())
    draft.edit().add_note("rules by type do not reach into a checkpoint, which has no types: " +
                          list_text(owners[0].untyped));
  if (!has_shards) expect_no_second_cut(draft.items, options.transforms);
}

// The attributes of codes that are tensors are written beside them, but a number cannot be.
void expect_no_scale_attribute(const Item& item) {
  for (const Child& attribute : children(*item.leaf->value->get<TensorValue>()->attributes)) {
    if (!may_be_codes(*item.tensor) || !attribute.value->is<double>()) continue;
    fail(ErrorKind::unsupported,
         "{} would lose its attribute {}, which may be its scale; exclude it, or dequantize it in "
         "Python",
         printable(item.name), printable(attribute.segment));
  }
}

// Those of a module's parameter do not count, since its `state_dict()` drops them too.
bool has_own_attributes(const Leaf& leaf, const Names& names) {
  const Value* const attributes = leaf.value->get<TensorValue>()->attributes;
  return attributes != nullptr && !attributes->get<Dict>()->items.empty() &&
         (leaf.parent == kNoParent || !names.branches[leaf.parent].value->is<Object>());
}

// `rebuild` turns objects with children into containers. This replaces the others, and says both.
void replace_objects(Names& names, Draft& draft) {
  const Items& items = draft.items;
  Tree& tree = draft.edit();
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
      expect_no_scale_attribute(item);
      stripped.emplace_back(item.name);
    }
    for (std::size_t at = leaf.parent; at != kNoParent && !seen[at];
         at = names.branches[at].parent) {
      seen[at] = true;
      const Value& value = *names.branches[at].value;
      if (value.is<Object>() && !as_complex(value)) classes.insert(value.get<Object>()->class_name);
    }
  }
  if (tree.model && (!classes.empty() || !densified.empty() || !stripped.empty()))
    draft.edit_model().is_whole = false;
  if (!classes.empty()) {
    tree.add_note("Python objects are written as plain data: " +
                  list_text(std::vector(classes.begin(), classes.end())));
  }
  if (!densified.empty()) {
    tree.add_note("sparse and quantized tensors are written as dense ones: " +
                  list_text(densified));
  }
  if (!stripped.empty()) {
    tree.add_note("these tensors are written without their attributes: " + list_text(stripped));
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
                        ShardAxes* shard_axes, const ModelTarget& target) {
  const Checkpoint root = describe(model)[options.top_level_key.value_or("")];
  Names names = names_for(root, selection_of(options));
  Draft draft(root, names, items_of(names.leaves));
  run_save_steps(draft, owners.empty() ? owners_for(model, options) : owners, options,
                 shard_axes != nullptr, target);
  for (const Item& item : draft.items) {
    if (shard_axes != nullptr && item.selected && item.shard_axis >= 0)
      shard_axes->emplace(item.name, item.shard_axis);
  }
  replace_objects(names, draft);
  Checkpoint plain = draft.finish();
  std::ranges::move(plain.notes(), std::back_inserter(notes));
  return plain;
}

}  // namespace statedict::detail
