#include "save/prepare.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "model/describe.hpp"
#include "rules/pattern.hpp"
#include "rules/rebuild.hpp"
#include "rules/rules.hpp"
#include "rules/select.hpp"
#include "tensor/dtype.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

bool is_within(const std::string& name, const std::string& outer) {
  return (name + '.').starts_with(outer + '.');
}

// The structs of a type, by their names below `key`.
Owners owners_below(const Field& model, const std::type_info& type, const std::string& key) {
  Owners all{&type};
  describe(model, &all);
  if (key.empty()) return all;
  std::erase_if(all.names, [&](const std::string& name) { return !is_within(name, key); });
  for (std::string& name : all.names) name.erase(0, key.size() + 1);
  std::erase_if(all.untyped, [&](const std::string& name) {
    return !name.empty() && !is_within(name, key) && !is_within(key, name);
  });
  return all;
}

auto has_type(const std::type_info& type) {
  return [&type](const Owners& owners) { return *owners.type == type; };
}

void transform(Items& items, const std::vector<Owners>& owners, const SaveOptions& options,
               std::vector<std::string>& notes) {
  const auto find_owners = [&](const std::type_info& type, const Items&) {
    return *std::ranges::find_if(owners, has_type(type));
  };
  RuleResults results;
  const std::vector<std::string> idle =
      apply_transforms(items, options.transforms,
                       {results, find_owners, true, {options.verify_checksums, options.threads}});
  if (!idle.empty()) throw Error(ErrorKind::mismatch, idle[0]);
  if (!owners.empty() && !owners[0].untyped.empty()) {
    notes.push_back("rules by type do not reach into a checkpoint, which has no types: " +
                    list_text(owners[0].untyped));
  }

  const std::vector<Pattern> spared(options.keep_precision.begin(), options.keep_precision.end());
  if (options.precision) apply_precision(items, *options.precision, spared);
}

// A dtype is the one reference that is kept: every PyTorch accepts it, and it can't be called.
bool is_dtype(const Global& global) {
  const std::optional<DType> dtype = parse_torch_dtype(global.name);
  return dtype && global.name == fmt::format("torch.{}", to_string(*dtype));
}

// `rebuild` turns objects with children into containers. This replaces the others, and says both.
void replace_objects(Names& names, const Items& items, Tree& tree,
                     std::vector<std::string>& notes) {
  std::set<std::string> classes;
  std::vector<std::string> densified;
  std::vector<bool> seen(names.branches.size());
  for (const Item& item : items) {
    if (!item.selected) continue;
    Leaf& leaf = names.leaves[item.leaf - names.leaves.data()];
    if (const auto* global = leaf.value->get<Global>(); global != nullptr && !is_dtype(*global)) {
      classes.insert(global->name);
      leaf.value = tree.add(global->name);
    } else if (const auto* object = leaf.value->get<Object>()) {
      classes.insert(object->class_name);
      leaf.value = tree.add(detail::Dict{});
    } else if (item.tensor && leaf.value->get<TensorValue>()->parts != nullptr) {
      densified.emplace_back(item.name);
    }
    for (std::size_t at = leaf.parent; at != kNoParent && !seen[at];
         at = names.branches[at].parent) {
      seen[at] = true;
      if (const auto* object = names.branches[at].value->get<Object>())
        classes.insert(object->class_name);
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
}

}  // namespace

std::vector<Owners> owners_for(const Field& model, const SaveOptions& options) {
  std::vector<Owners> all;
  for (const Transform& transform : options.transforms) {
    const std::type_info* const type = Rule::of(transform).owner();
    if (type == nullptr || std::ranges::any_of(all, has_type(*type))) continue;
    all.push_back(owners_below(model, *type, options.top_level_key.value_or("")));
  }
  return all;
}

Checkpoint prepare_save(const Field& model, const SaveOptions& options,
                        std::vector<std::string>& notes, const std::vector<Owners>& owners) {
  const Checkpoint root = describe(model)[options.top_level_key.value_or("")];
  const Subtree& subtree = Internal::subtree(root);
  Names names = name_values(*subtree.root, subtree.tree->limits, Leaves::all);
  Items items = items_of(names.leaves);
  const Selection selection = selection_of(options);
  apply_selection(items, selection);
  if (selection.filters() && std::ranges::none_of(items, &Item::selected)) {
    fail(ErrorKind::not_found, "the filters leave nothing to save");
  }
  transform(items, owners.empty() ? owners_for(model, options) : owners, options, notes);
  const std::shared_ptr<Tree> plain = Tree::derived_from(subtree.tree);
  replace_objects(names, items, *plain, notes);
  return rebuild(Internal::checkpoint(plain, subtree.root), names, items);
}

}  // namespace statedict::detail
