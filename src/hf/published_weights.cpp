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

// A `state_dict()` that lies under a key has dots in its own keys, as no nested module has.
void expect_no_run(const Names& names) {
  for (const Leaf& leaf : names.leaves) {
    if (!leaf.value->is<TensorValue>() || leaf.parent == kNoParent || leaf.parent == 0) continue;
    const Branch& parent = names.branches[leaf.parent];
    if (leaf.name.find('.', parent.prefix_length()) == std::string_view::npos) continue;
    fail(ErrorKind::invalid_argument,
         "its weights lie under the key '{0}', where from_pretrained would not find them; choose "
         "them with "
         "top_level_key (--key {0})",
         printable(parent.name));
  }
}

// PEFT wraps the whole model, and transformers' `add_adapter` only the layers.
bool is_of_live_adapter(std::string_view name) {
  return name.ends_with(".base_layer.weight") ||
         (name.starts_with("base_model.") && name.find(".lora_A.") != std::string_view::npos);
}

// One more than the highest number of a layer, or 0.
std::uint64_t count_layers(const Items& items) {
  std::uint64_t count = 0;
  for (const Item& item : items) {
    std::string_view before;
    std::string_view name = item.name;
    for (std::size_t dot = 0; (dot = name.find('.')) != std::string_view::npos;
         name.remove_prefix(dot + 1)) {
      const std::string_view segment = name.substr(0, dot);
      const std::optional<std::uint64_t> index = parse_index(segment);
      if (index && (before == "layers" || before == "layer" || before == "h" || before == "block"))
        count = std::max(count, *index + 1);
      before = segment;
    }
  }
  return count;
}

void expect_fit(const Items& items, const ModelConfig& config) {
  const auto layers = static_cast<std::int64_t>(count_layers(items));
  const std::optional<std::int64_t> wanted = config.find("num_hidden_layers")
                                                 ? config.integer("num_hidden_layers")
                                                 : config.integer("n_layer");
  // Some models store one or two more layers, which predict further tokens.
  const bool may_have_more = config.find("num_nextn_predict_layers") != nullptr ||
                             config.find("vision_config") != nullptr ||
                             config.find("decoder_layers") != nullptr ||
                             config.find("audio_config") != nullptr;
  if (layers > 0 && wanted && (layers < *wanted || (layers > *wanted && !may_have_more))) {
    fail(ErrorKind::mismatch, "the weights have {}, and the config has {}; is it their config?",
         count_text(layers, "layer"), *wanted);
  }
}

}  // namespace

Checkpoint as_published(const Checkpoint& weights, const ModelConfig& config, bool is_borrowed) {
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
  if (is_borrowed) expect_fit(items, config);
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
