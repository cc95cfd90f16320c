// Adds a LoRA to the weights that it was trained for.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/conventions.hpp"
#include "hf/model_info.hpp"
#include "hf/peft_adapter.hpp"
#include "ops/codes.hpp"
#include "ops/low_rank.hpp"
#include "ops/weight_norm.hpp"
#include "os/paths.hpp"
#include "statedict/open.hpp"
#include "steps/catalog.hpp"
#include "steps/rules.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict {
namespace detail {
namespace {

// Turns the adapter's names into the checkpoint's. transformers' classes with and without a head
// differ by a prefix, such as "transformer.", and a training checkpoint may add one of its own.
struct Prefixes {
  std::string dropped = {};
  std::string added = {};

  [[nodiscard]] std::string operator()(const std::string& name) const {
    return added + name.substr(name.starts_with(dropped) ? dropped.size() : 0);
  }
};

LazyTensor merged_weight(const LazyTensor& weight, const LoraLayer& layer, double scale,
                         bool transposed) {
  ReadBudget().admit({}, weight);
  if (!is_floating(weight.dtype) || element_size(weight.dtype) == 1) {
    fail(ErrorKind::mismatch, "it is {}; dequantize the model (--dequantize)",
         to_string(weight.dtype));
  }
  const std::int64_t rank = layer.down->shape[0];
  const std::int64_t outputs = layer.up->shape[0];
  Dims shape = layer.down->shape;
  shape[0] = outputs;
  if (transposed) std::swap(shape[0], shape[1]);
  if (shape != weight.shape) {
    fail(ErrorKind::mismatch, "it is {}, and the adapter is for {}", shape_text(weight.shape),
         shape_text(shape));
  }
  const LazyTensor up = reshape(*layer.up, {outputs, rank});
  const LazyTensor down = reshape(*layer.down, {rank, layer.down->numel() / rank});
  LazyTensor sum = transposed
                       ? add_low_rank(weight, transpose(down, 0, 1), transpose(up, 0, 1), scale)
                       : add_low_rank(weight, up, down, scale);
  if (layer.magnitude) {
    Shape along_outputs(shape.size(), 1);
    along_outputs[transposed ? 1 : 0] = outputs;
    sum = folded_weight_norm(shared(reshape(*layer.magnitude, along_outputs)), shared(sum));
  }
  return rounded_by_default(sum, weight.dtype);
}

// Other causal models, such as BERT's and BioGPT, have their own names for the output layer.
bool is_beside_lm_head(std::string_view embedding) {
  return names_word_embedding(embedding) &&
         (embedding.starts_with("model.") || embedding.starts_with("transformer.") ||
          embedding.starts_with("backbone."));
}

// The output layers of masked language models, each known by the bias that the checkpoint has. An
// untied one may need that bias under a second name.
struct MaskedHead {
  std::string_view bias;
  std::string_view module;
};

constexpr auto kMaskedHeads =
    std::to_array<MaskedHead>({{"cls.predictions.bias", "cls.predictions.decoder"},
                               {"predictions.bias", "predictions.decoder"},
                               {"vocab_projector.bias", "vocab_projector"},
                               {"generator_lm_head.bias", "generator_lm_head"},
                               {"lm_head.bias", "lm_head.decoder"}});

class Merge {
 public:
  Merge(const PeftAdapter& adapter, Draft& draft)
      : adapter_(adapter),
        draft_(draft),
        items_(draft.items),
        notes_(draft.edit().notes),
        index_(std::in_place, items_) {}

  void run(double scale) {
    choose_prefixes();
    replace_whole_tensors();
    std::vector<std::string> lacking;
    for (const auto& [module, layer] : adapter_.layers) {
      const Item* const weight = weight_of(module, prefixes_);
      if (weight == nullptr) {
        lacking.push_back(module);
      } else if (!layer.is_embedding && is_oblong(*weight)) {
        has_plain_layers_ = has_plain_layers_ || weight->tensor->shape[0] == layer.up->shape[0];
      }
    }
    expect_none(lacking);
    for (const auto& [module, layer] : adapter_.layers) {
      const Item& weight = *weight_of(module, prefixes_);
      if (layer.is_embedding && weight.selected)
        old_embeddings_.emplace(module + ".weight", weight.tensor);
      try {
        merge(weight, layer, scale * layer.scale);
      } catch (const Error& error) {
        rethrow_in(printable(weight.name), error);
      }
    }
    keep_tied_head();
    if (adapter_.folder) draft_.edit_model().adapters.push_back(*adapter_.folder);
  }

 private:
  const Item* tensor(const std::string& name) {
    const Item* const item = index_->find(name);
    return item != nullptr && item->tensor ? item : nullptr;
  }

  const Item* weight_of(const std::string& module, const Prefixes& prefixes) {
    const Item* const weight = tensor(prefixes(module + ".weight"));
    return weight != nullptr ? weight : tensor(prefixes(module + ".in_proj_weight"));
  }

  void set(const Item& item, TensorPtr values) {
    if (item.selected) expect_values(item);
    if (item.leaf->name.starts_with("blk.")) {
      fail(ErrorKind::unsupported,
           "it is llama.cpp's {}, whose converter reorders and changes weights; merge into the "
           "Hugging Face model",
           printable(item.leaf->name));
    }
    Item& own = items_[&item - items_.data()];
    own.tensor = std::move(values);
    own.transformed = true;
  }

  void expect_none(const std::vector<std::string>& lacking) const {
    if (lacking.empty()) return;
    const auto is_packed = [](const Item& item) {
      return item.name.ends_with("qweight") || item.name.ends_with("weight_packed");
    };
    fail(ErrorKind::mismatch, "the model has no weight for {}; {}", list_text(lacking),
         std::ranges::any_of(items_, is_packed) ? "dequantize it (--dequantize)"
                                                : "is it the adapter's base, under these names?");
  }

  // The prefixes under which the most layers find their weights.
  void choose_prefixes() {
    const auto found = [&](const Prefixes& prefixes) {
      return std::ranges::count_if(adapter_.layers, [&](const auto& one) {
        return weight_of(one.first, prefixes) != nullptr;
      });
    };
    auto most = found({});
    if (most == std::ssize(adapter_.layers)) return;
    const std::string& deepest = std::ranges::max_element(adapter_.layers, {}, [](const auto& one) {
                                   return one.first.size();
                                 })->first;
    std::vector<Prefixes> candidates = {{deepest.substr(0, deepest.find('.') + 1)}};
    const std::string suffix = '.' + deepest + ".weight";
    for (const Item& item : items_) {
      if (item.selected && item.name.ends_with(suffix))
        candidates.push_back(
            {{}, std::string(item.name.substr(0, item.name.size() - suffix.size() + 1))});
    }
    std::vector<std::string> best;
    for (const Prefixes& candidate : candidates) {
      const auto count = found(candidate);
      if (count < most || (count == most && best.empty())) continue;
      if (count > std::exchange(most, count)) best.clear();
      best.push_back(candidate(deepest));
      prefixes_ = candidate;
    }
    if (best.size() > 1) {
      fail(ErrorKind::mismatch,
           "its layer {} may be any of {}; choose the model with top_level_key (--key)",
           printable(deepest), list_text(best));
    }
    if (!best.empty())
      notes_.push_back(
          fmt::format("merge_lora takes the adapter's {} for {}, and the others likewise",
                      printable(deepest), printable(best[0])));
  }

  void replace_whole_tensors() {
    // A new tensor is nested as one of the model's is.
    const auto sibling = std::ranges::find_if(items_, [&](const Item& item) {
      return item.tensor && item.name.starts_with(prefixes_.added);
    });
    Items fresh;
    std::vector<std::string> lacking;
    std::vector<std::string> added;
    for (const auto& [name, replacement] : adapter_.replacements) {
      if (const Item* const old = tensor(prefixes_(name))) {
        if (replacement.is_trained && old->selected && names_word_embedding(name))
          old_embeddings_.emplace(name, old->tensor);
        const bool is_rounded = is_floating(old->tensor->dtype) &&
                                element_size(old->tensor->dtype) > 1 &&
                                is_floating(replacement.tensor->dtype);
        set(*old, is_rounded ? shared(rounded_by_default(*replacement.tensor, old->tensor->dtype))
                             : replacement.tensor);
      } else if (replacement.may_be_new && sibling != items_.end()) {
        Item& item = fresh.emplace_back(Item{{}, replacement.tensor, sibling->leaf, true, true});
        item.rename(added.emplace_back(prefixes_(name)));
      } else {
        lacking.push_back(name);
      }
    }
    expect_none(lacking);
    if (fresh.empty()) return;
    notes_.push_back("merge_lora adds what only the adapter has: " + list_text(added));
    std::ranges::move(fresh, std::back_inserter(items_));
    index_.emplace(items_);
  }

  void add_tensor(const std::string& name, TensorPtr values, const Leaf* sibling) {
    if (tensor(name) != nullptr) return;
    Item item{{}, std::move(values), sibling, true, true};
    item.rename(name);
    items_.push_back(std::move(item));
    index_.emplace(items_);
  }

  // The module of an output layer that the checkpoint lacks, or nothing if it is not known.
  std::string tied_head_for(const std::string& embedding) {
    if (adapter_.is_for_causal_model && is_beside_lm_head(embedding)) return prefixes_("lm_head");
    for (const auto& [bias, module] : kMaskedHeads) {
      const Item* const found = tensor(prefixes_(std::string(bias)));
      if (found == nullptr) continue;
      add_tensor(prefixes_(std::string(module) + ".bias"), found->tensor, found->leaf);
      return prefixes_(std::string(module));
    }
    return {};
  }

  // An output layer that the base has only through a tie kept the old embedding in training.
  void keep_tied_head() {
    const auto is_head = [](const Item& item) {
      return item.tensor && names_output_layer(item.name);
    };
    if (adapter_.keeps_ties || old_embeddings_.empty() || std::ranges::any_of(items_, is_head))
      return;
    for (const auto& [name, old] : old_embeddings_) {
      const Item* const embedding = tensor(prefixes_(name));
      if (embedding == nullptr || !names_word_embedding(name)) continue;
      const Leaf* const leaf = embedding->leaf;
      const std::string head = embedding->tensor->shape == old->shape ? tied_head_for(name) : "";
      if (!head.empty()) {
        notes_.push_back(
            fmt::format("merge_lora adds {}.weight with the base's {}, since the adapter changes "
                        "only the embedding",
                        printable(head), printable(prefixes_(name))));
        add_tensor(head + ".weight", old, leaf);
        draft_.edit_model().is_untied = true;
        return;
      }
      if (adapter_.may_have_output_layer) {
        fail(ErrorKind::unsupported,
             "it changes the embedding {}, but not the output layer, which the checkpoint has only "
             "through a tie; merge "
             "into a base that was saved with both",
             printable(prefixes_(name)));
      }
    }
  }

  static bool is_oblong(const Item& item) {
    const Dims& shape = item.tensor->shape;
    return shape.size() == 2 && shape[0] != shape[1];
  }

  const Item* bias_of(const Item& weight) {
    return tensor(std::string(weight.name.substr(0, weight.name.rfind("weight"))) + "bias");
  }

  // Whether the layers beside this one are all [inputs, outputs], as their biases show.
  std::optional<bool> are_siblings_transposed(std::string_view name) {
    const auto parent_of = [](std::string_view own) {
      return own.substr(0, own.find('.') == std::string_view::npos ? 0 : own.rfind('.'));
    };
    const std::string_view parent = parent_of(parent_of(name));
    const auto [known, is_new] = verdicts_.try_emplace(std::string(parent));
    std::optional<bool>& verdict = known->second;
    if (!is_new) return verdict;
    for (const Item* const other : index_->below(parent)) {
      if (!other->tensor || !other->name.ends_with(".weight") || !is_oblong(*other) ||
          parent_of(parent_of(other->name)) != parent) {
        continue;
      }
      const Item* const bias = bias_of(*other);
      if (bias == nullptr) continue;
      const bool transposed = bias->tensor->numel() == other->tensor->shape[1];
      if (verdict == !transposed) return verdict = std::nullopt;
      verdict = transposed;
    }
    return verdict;
  }

  // PEFT goes by each layer's class, and the config has only what held for the last layer. So a
  // model that mixes GPT-2's Conv1D with Linear needs other signs, for its square weights.
  bool is_transposed(const Item& weight, const LoraLayer& layer) {
    if (layer.is_embedding || weight.tensor->shape.size() != 2) return layer.is_embedding;
    if (is_oblong(weight)) return weight.tensor->shape[0] != layer.up->shape[0];
    if (adapter_.fan_in_fan_out && !has_plain_layers_) return true;
    return are_siblings_transposed(weight.name).value_or(adapter_.fan_in_fan_out);
  }

  void merge(const Item& weight, const LoraLayer& layer, double scale) {
    if (!weight.selected) return;
    expect_values(weight);
    set(weight, shared(merged_weight(*weight.tensor, layer, scale, is_transposed(weight, layer))));
    if (!layer.bias) return;
    const Item* const bias = bias_of(weight);
    if (bias == nullptr || bias->tensor->shape != layer.bias->shape ||
        !is_floating(bias->tensor->dtype))
      fail(ErrorKind::mismatch, "it has no bias for that of lora_B");
    const LazyTensor sum = add_low_rank(*bias->tensor, float_tensor({1}),
                                        reshape(*layer.bias, {1, layer.bias->numel()}), scale);
    set(*bias, shared(rounded_by_default(sum, bias->tensor->dtype)));
  }

  const PeftAdapter& adapter_;
  Draft& draft_;
  Items& items_;
  std::vector<std::string>& notes_;
  std::optional<ItemIndex> index_;
  Prefixes prefixes_;
  bool has_plain_layers_ = false;
  std::map<std::string, std::optional<bool>> verdicts_;  // On the layers of each parent.
  std::map<std::string, TensorPtr> old_embeddings_;  // Those that change, by the adapter's names.
};

}  // namespace

std::vector<StepRow> adapter_steps() {
  using enum Parameter::Type;
  return {
      {"merge_lora",
       "Add the LoRA or DoRA in a folder of PEFT's",
       "adapter",
       {{"adapter", path},
        {"scale", number, "1", "lora-scale",
         "How strongly to merge the adapter before it (default 1)"}},
       [](Given a) {
         return transform::merge_lora(open_adapter(a.text("adapter"), a.opener()),
                                      a.number("scale"));
       }},
  };
}

}  // namespace detail

Transform transform::merge_lora(const Checkpoint& adapter, double scale) {
  using namespace detail;
  if (!std::isfinite(scale))
    fail(ErrorKind::invalid_argument, "a LoRA's scale cannot be {}", scale);
  PeftAdapter read = read_peft_adapter(adapter);
  const std::string text = fmt::format("{} {}", read.name, scale);
  return Rule::rewriting("merge_lora", text,
                         [own = std::move(read), scale](Draft& draft, const RuleContext&) {
                           try {
                             Merge(own, draft).run(scale);
                           } catch (const Error& error) {
                             rethrow_in("merge_lora of " + own.name, error);
                           }
                         });
}

Transform transform::merge_lora(const std::filesystem::path& adapter, double scale) {
  const auto open_path = [](const std::string& path) { return open(detail::path_from(path)); };
  return merge_lora(detail::open_adapter(detail::path_text(adapter), open_path), scale);
}

}  // namespace statedict
