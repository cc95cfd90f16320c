#include "hf/published_weights.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/conventions.hpp"
#include "items/rebuild.hpp"
#include "items/wrappers.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// PEFT wraps the whole model, and transformers' `add_adapter` only the layers.
bool is_of_live_adapter(std::string_view name) {
  return name.ends_with(".base_layer.weight") ||
         (name.starts_with("base_model.") && name.find(".lora_A.") != std::string_view::npos);
}

}  // namespace

// A `state_dict()` that lies under a key has dots in its own keys, as no nested module has.
void expect_no_run(const Names& names) {
  for (const Leaf& leaf : names.leaves) {
    if (!leaf.value->is<TensorValue>() || leaf.parent == kNoParent || leaf.parent == 0) continue;
    const Branch& parent = names.branches[leaf.parent];
    if (leaf.name.find('.', parent.prefix_length()) == std::string_view::npos) continue;
    fail(ErrorKind::invalid_argument,
         "its weights lie under the key '{0}', and the rest is no part of a model; choose "
         "them with top_level_key (--key {0})",
         printable(parent.name));
  }
}

Checkpoint as_published(const Checkpoint& weights) {
  const Names& names = Internal::subtree(weights).names();
  expect_no_run(names);
  expect_no_optimizer(weights);
  Items items = items_of(names.leaves);
  const bool is_parallel = std::ranges::all_of(items, [](const Item& item) {
    return !item.tensor || without_wrappers(item.name, true) != without_wrappers(item.name, false);
  });
  bool is_renamed = false;
  for (Item& item : items) {
    if (is_of_live_adapter(item.name)) {
      fail(ErrorKind::invalid_argument,
           "{} belongs to an adapter that is not merged; have PEFT save the adapter, and merge it "
           "(--merge-lora)",
           printable(item.name));
    }
    std::string name = without_wrappers(item.name, is_parallel);
    is_renamed = is_renamed || name != item.name;
    item.rename(std::move(name));
  }
  if (!is_renamed) return weights;
  expect_distinct_names(items);
  return rebuild(weights, names, items);
}

void expect_no_optimizer(const Checkpoint& weights) {
  for (const Entry& entry : weights.entries()) {
    if (!names_optimizer_state(entry.name())) continue;
    fail(ErrorKind::invalid_argument,
         "{} is an optimizer's, and a model's folder holds only the model; choose that with "
         "top_level_key (--key), or save to a file",
         printable(entry.name()));
  }
}

}  // namespace statedict::detail
