#include "load/unused.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/text.hpp"
#include "tensor/tie_table.hpp"

namespace statedict::detail {
namespace {

// Buffers that nothing learns. Published files have them, and later code computes them or does
// without.
constexpr auto kUnlearnedBuffers = std::to_array<std::string_view>(
    {"num_batches_tracked", "position_ids", "token_type_ids", "inv_freq", "original_inv_freq",
     "cos_cached", "sin_cached", "freqs_cis", "masked_bias", "causal_mask", "attn_mask", "tril",
     "relative_position_index", "relative_coords_table", "attention_bias_idxs", "_float_tensor",
     "version", "total_ops", "total_params"});
// The heads that BERT and its kin keep inside another module, and that most tasks do without.
constexpr auto kInnerHeads = std::to_array<std::string_view>({"pooler", "seq_relationship"});
constexpr std::string_view kExtraState = "_extra_state";

std::string_view first_segment(std::string_view name) { return name.substr(0, name.find('.')); }

// The start of `name` that ends with that segment. Empty if it has none.
std::string_view up_to_segment(std::string_view name, std::string_view segment) {
  for (std::size_t begin = 0; begin < name.size();) {
    const std::string_view own = first_segment(name.substr(begin));
    if (own == segment) return name.substr(0, begin + own.size());
    begin += own.size() + 1;
  }
  return {};
}

bool is_unlearned(const Item& item) {
  const std::string_view last = item.name.substr(item.name.rfind('.') + 1);
  if (std::ranges::count(kUnlearnedBuffers, last) > 0) return true;
  // GPT-2 and its heirs call their causal mask a bias.
  const Dims& shape = item.tensor->shape;
  return (last == "bias" || last == "mask") && shape.size() == 4 && shape[0] == 1 &&
         shape[1] == 1 && shape[2] == shape[3];
}

bool holds_nothing(const Item& item) {
  if (item.tensor) return item.tensor->numel() == 0;
  const Value& value = *item.leaf->value;
  return value.is<None>() || value.is<Dict>() ||  // A dict is an item only if it is empty.
         (value.is<Bytes>() && value.get<Bytes>()->data.empty());
}

bool is_layers_own(std::string_view name) {
  const auto has = [&](std::string_view word) { return name.find(word) != std::string_view::npos; };
  return !has(".") && (has("weight") || has("bias") || has("running_"));
}

// What a model has, by the names of its fields.
class ModelNames {
 public:
  explicit ModelNames(const Match& match) {
    for (const Assignment& field : match.assignments) add(field.name());
    for (const StateField& field : match.states) add(field.name);
    for (const Missing& field : match.missing) add(field.name);
    for (const Problem& field : match.mismatches) add(field.name);
    for (const std::string& name : match.skipped) add(name);
    for (const std::string& name : match.left_empty) add(name);
    for (const auto& [name, twin] : match.tied) add(name);
  }

  // False for the file's other top-level parts.
  [[nodiscard]] bool has_place_for(std::string_view name) const {
    const std::string_view top = first_segment(name);
    return paths_.contains(top) || top == kExtraState || (is_sequence_ && parse_index(top)) ||
           (is_layer_ && is_layers_own(name));
  }

  [[nodiscard]] bool lacks_head_of(std::string_view name) const {
    return std::ranges::any_of(kInnerHeads, [&](std::string_view head) {
      const std::string_view path = up_to_segment(name, head);
      return !path.empty() && !paths_.contains(path);
    });
  }

  // Whether the first part on the way to `name` that the model lacks is a numbered layer.
  [[nodiscard]] bool lacks_layer_of(std::string_view name) const {
    for (std::size_t begin = 0; begin < name.size();) {
      const std::string_view own = first_segment(name.substr(begin));
      if (!paths_.contains(name.substr(0, begin + own.size()))) return parse_index(own).has_value();
      begin += own.size() + 1;
    }
    return false;
  }

 private:
  void add(std::string_view name) {
    is_sequence_ = is_sequence_ || parse_index(first_segment(name));
    is_layer_ = is_layer_ || is_layers_own(name);
    // Fields of one module follow each other, so this mostly stops at the second step.
    for (std::size_t end = name.size(); end != std::string_view::npos; end = name.rfind('.')) {
      name = name.substr(0, end);
      if (!paths_.insert(name).second) break;
    }
  }

  std::unordered_set<std::string_view> paths_;  // Of the fields, and of the modules above them.
  bool is_sequence_ = false;                    // The model itself is a list of layers.
  bool is_layer_ = false;                       // The model itself is one layer.
};

}  // namespace

std::vector<const Item*> forgotten_items(const Items& items, const Match& match) {
  std::vector<const Item*> found;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Item& item = items[i];
    if (match.used[i] || !item.selected || holds_nothing(item)) continue;
    if (item.tensor ? !is_unlearned(item) : !up_to_segment(item.name, kExtraState).empty()) {
      found.push_back(&item);
    }
  }
  if (found.empty()) return found;
  const ModelNames model(match);
  std::erase_if(found, [&](const Item* item) {
    return !model.has_place_for(item->name) || model.lacks_head_of(item->name);
  });
  if (found.empty()) return found;

  // Another name of a tensor that the model has taken is no loss, unless a layer is used again.
  TieTable<bool> taken;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (match.used[i] && items[i].tensor) taken.emplace(items[i].tensor.get(), true);
  }
  std::erase_if(found, [&](const Item* item) {
    return item->tensor && taken.contains(item->tensor.get()) && !model.lacks_layer_of(item->name);
  });
  return found;
}

std::vector<Problem> misnamed_lists(const Match& match, std::span<const Item* const> unused) {
  if (match.left_empty.empty()) return {};
  const auto layer = std::ranges::find_if(unused, [](const Item* item) {
    return parse_index(first_segment(item->name.substr(item->name.find('.') + 1))).has_value();
  });
  if (layer == unused.end()) return {};
  std::vector<Problem> problems;
  problems.reserve(match.left_empty.size());
  for (const std::string& name : match.left_empty) {
    problems.push_back({name, "the file has no elements for it, but has the unused " +
                                  printable((*layer)->name) + "; remap that, or exclude it"});
  }
  return problems;
}

}  // namespace statedict::detail
