#include "hf/adapters/merge.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/adapters/layer_finder.hpp"
#include "hf/adapters/single_file.hpp"
#include "hf/adapters/sums.hpp"
#include "hf/codes.hpp"
#include "hf/conventions.hpp"
#include "hf/transformers/loaded_weights.hpp"
#include "hf/transformers/ties.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// With a task, PEFT does not record the class.
ModelClass class_in_training(const Adapter& adapter, const ModelConfig* config) {
  const ModelClass base(config);
  std::vector<ModelClass> likely = {{adapter.model_class, config}};
  if (adapter.task == "SEQ_CLS") likely.push_back(base.with_head("ForSequenceClassification"));
  if (adapter.task == "TOKEN_CLS") likely.push_back(base.with_head("ForTokenClassification"));
  if (adapter.task == "QUESTION_ANS") likely.push_back(base.with_head("ForQuestionAnswering"));
  if (base.name() == base.with_head("Model").name() && adapter.task.ends_with("_LM")) {
    if (adapter.task == "CAUSAL_LM")
      likely.insert(likely.end(), {base.with_head("ForCausalLM"), base.with_head("LMHeadModel")});
    likely.push_back(base.with_head("ForConditionalGeneration"));
  }
  const auto known = std::ranges::find_if(likely, &ModelClass::is_known);
  return known != likely.end() ? *known : base;
}

// What the adapter shows of the model that it was trained on, with the class's prefix or without.
LoadedWeights::Model seen_by(const Adapter& adapter, const ModelClass& kind) {
  const auto key = [prefix = kind.prefix()](std::string_view module) {
    return std::string(module.substr(module.starts_with(prefix) ? prefix.size() : 0));
  };
  const auto module_key = [key](const std::string& name) {
    return key(name.substr(0, name.rfind('.')));
  };
  const auto rows = std::make_shared<std::map<std::string, Dims>>();
  for (const auto& [name, source] : kind.ties())
    (*rows)[module_key(name)] = (*rows)[module_key(source)] = {};
  for (const auto& [module, layers] : adapter.parameters) (*rows)[key(module)] = {};
  for (const auto& [name, tokens] : adapter.tokens) (*rows)[module_key(name)] = {};
  for (const auto* const copies : {&adapter.shared_copies, &adapter.trained}) {
    for (const auto& [name, copy] : *copies) (*rows)[module_key(name)] = {};
  }
  for (const auto& [module, layer] : adapter.layers) (*rows)[key(module)] = {layer.up->shape[0]};
  return {[=](const std::string& name) { return rows->contains(module_key(name)); },
          [=](const std::string& name) {
            return rows->contains(module_key(name)) ? rows->at(module_key(name)) : Dims();
          }};
}

class Merge {
 public:
  Merge(const Adapter& adapter, const ModelClass& kind, Items& items, ModelInfo& model)
      : adapter_(adapter), kind_(kind), items_(items), model_(model), finder_(adapter, items) {}

  std::vector<TensorPtr> run(double scale) {
    const Dims old_embedding = word_embedding_shape(items_);
    const std::size_t stored = items_.size();
    groups_ = complete_ties(items_, ties());
    const std::size_t completed = items_.size();
    finder_.look_again();
    take_shared_changes(stored);
    const Items tied = items_;
    for (const auto& [name, copy] : adapter_.trained) replace(name, copy);
    add_layers(scale);
    follow_head();
    if (!old_embedding.empty()) follow_vocabulary(old_embedding);

    const auto any_member = [&](const auto& test) {
      return std::ranges::any_of(groups_, [&](const TieGroup& group) {
        return std::ranges::any_of(group, [&](std::size_t i) { return test(i, group[0]); });
      });
    };
    const bool has_parted =
        any_member([&](std::size_t i, std::size_t) { return items_[i].tensor != tied[i].tensor; });
    const bool may_differ = any_member(
        [&](std::size_t i, std::size_t first) { return items_[i].tensor != items_[first].tensor; });
    if (has_parted && !adapter_.asks_for_ties && can_be_untied(kind_)) model_.is_untied = true;
    if (!has_parted && !(may_differ && has_changed_ties_))
      items_.erase(items_.begin() + static_cast<std::ptrdiff_t>(stored),
                   items_.begin() + static_cast<std::ptrdiff_t>(completed));
    return std::move(summed_);
  }

 private:
  // By the checkpoint's names.
  std::vector<Tie> ties() {
    if (adapter_.follows_ties) return {};
    std::vector<Tie> all = kind_.is_known() ? kind_.ties() : likely_ties();
    for (auto& [name, source] : all)
      std::tie(name, source) = std::pair(finder_.own_name(name), finder_.own_name(source));
    return all;
  }

  // A class of the model's own code shows a tie by having no output layer.
  std::vector<Tie> likely_ties() {
    const std::string told = adapter_.task + ' ' + adapter_.model_class + ' ';
    const auto has = [&](std::string_view word) { return told.find(word) != std::string::npos; };
    const bool is_causal = has("CAUSAL_LM") || has("ForCausalLM") || has("LMHeadModel");
    if ((!is_causal && !has("LM ") && !has("Generation ") && !has("PreTraining ")) ||
        std::ranges::any_of(items_, [](const Item& item) { return names_output_layer(item.name); }))
      return {};
    std::vector<std::string> changed;
    changed.reserve(adapter_.layers.size());
    for (const auto& [module, layer] : adapter_.layers) changed.push_back(module + ".weight");
    for (const auto& [name, copy] : adapter_.trained) changed.push_back(name);
    const auto embedding = std::ranges::find_if(changed, names_word_embedding);
    if (embedding == changed.end()) return {};
    if (is_causal &&
        is_among_words(embedding->substr(0, embedding->find('.')), "model transformer backbone"))
      return {{"lm_head.weight", *embedding}};
    fail(ErrorKind::unsupported,
         "it changes the embedding {}, but not the output layer, which the checkpoint has only "
         "through a tie; merge into a base that was saved with both",
         printable(*embedding));
  }

  // What reached the base's own parameters reached all that are tied to them.
  void take_shared_changes(std::size_t stored) {
    const auto share = [&](const Item& changed, const auto& own_changes) {
      const auto place = static_cast<std::size_t>(&changed - items_.data());
      for (const TieGroup& group : groups_) {
        if (std::ranges::count(group, place) == 0) continue;
        has_changed_ties_ = true;
        for (const std::size_t member : group) {
          const auto is_own = [&](const auto& one) {
            return finder_.own_name(one.first) == items_[member].name;
          };
          if ((member >= stored || place >= stored || kind_.is_tied()) &&
              std::ranges::none_of(own_changes, is_own))
            set(items_[member], changed.tensor);
        }
      }
    };
    for (const auto& [name, copy] : adapter_.shared_copies)
      share(replace(name, copy), adapter_.shared_copies);
    for (const auto& [name, tokens] : adapter_.tokens) {
      Item* const weight = finder_.tensor(name);
      if (weight == nullptr) fail_lacking({name});
      change(*weight, [&] { return with_token_rows(*weight->tensor, tokens); });
      if (tokens.is_shared) share(*weight, adapter_.tokens);
    }
  }

  static void set(Item& item, TensorPtr values) {
    if (item.selected) expect_values(item);
    if (item.leaf->name.starts_with("blk.")) {
      fail(ErrorKind::unsupported,
           "it is llama.cpp's {}, whose converter reorders and changes weights; merge into the "
           "Hugging Face model",
           printable(item.leaf->name));
    }
    item.tensor = std::move(values);
    item.transformed = true;
  }

  static void change(Item& item, const std::function<LazyTensor()>& make) {
    if (!item.selected) return;
    try {
      expect_values(item);
      set(item, shared(make()));
    } catch (const Error& error) {
      rethrow_in(printable(item.name), error);
    }
  }

  const Item& replace(const std::string& name, const Replacement& copy) {
    if (Item* const old = finder_.tensor(name)) {
      set(*old, in_place_of(*old->tensor, copy.tensor));
      return *old;
    }
    // A new tensor is nested as one of the model's is.
    const std::string outer = finder_.own_name("");
    const auto sibling = std::ranges::find_if(
        items_, [&](const Item& item) { return item.tensor && item.name.starts_with(outer); });
    if (!copy.may_be_new || sibling == items_.end()) fail_lacking({name});
    Item item{{}, copy.tensor, sibling->leaf, true, true};
    item.rename(finder_.own_name(name));
    items_.push_back(std::move(item));
    finder_.look_again();
    return items_.back();
  }

  [[noreturn]] void fail_lacking(const std::vector<std::string>& names) const {
    fail(ErrorKind::mismatch, "the model has no weight for {}; {}", list_text(names),
         std::ranges::any_of(items_, [](const Item& item) { return item.coding.is_part(); })
             ? "dequantize it (--dequantize)"
             : "is it the adapter's base, under these names?");
  }

  void add_layers(double scale) {
    std::vector<std::string> lacking;
    for (const auto& [module, layer] : adapter_.layers) {
      if (finder_.weight_of(module) == nullptr) lacking.push_back(module);
    }
    for (const auto& [module, layers] : adapter_.parameters) {
      if (finder_.parameters_of(module).size() != layers.size()) lacking.push_back(module);
    }
    if (!lacking.empty()) fail_lacking(lacking);
    for (const auto& [module, layer] : adapter_.layers) {
      Item& weight = *finder_.weight_of(module);
      add(weight, layer, scale * layer.scale, finder_.is_transposed(weight, layer));
    }
    for (const auto& [module, layers] : adapter_.parameters)
      add_to_parameters(module, layers, scale);
  }

  void add(Item& weight, const LoraLayer& layer, double scale, bool transposed) {
    summed_.push_back(weight.tensor);
    change(weight, [&] { return merged_weight(*weight.tensor, layer, scale, transposed); });
    if (!layer.bias || !weight.selected) return;
    Item* const bias = finder_.bias_of(weight);
    if (bias == nullptr)
      fail(ErrorKind::mismatch, "{} has no bias for that of lora_B", printable(weight.name));
    change(*bias, [&] { return merged_bias(*bias->tensor, layer, scale); });
  }

  void add_to_parameters(const std::string& module, const std::vector<LoraLayer>& layers,
                         double scale) {
    std::vector<Item*> weights = finder_.parameters_of(module);
    std::ranges::reverse(weights);
    // The stacks of one module lie alike, so one that is not square tells it for all.
    std::optional<bool> transposed;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const Dims& shape = weights[i]->tensor->shape;
      if (shape.size() == 3 && shape[1] != shape[2])
        transposed = shape[1] != layers[i].up->shape[0];
    }
    for (std::size_t i = 0; i < layers.size(); ++i) {
      Item& weight = *weights[i];
      const bool is_stacked = weight.tensor->shape.size() == 3;
      const bool is_settled =
          kind_.has_transposed_experts() || (kind_.is_known() && !adapter_.may_have_turned_experts);
      if (is_stacked && !transposed && !is_settled)
        fail(ErrorKind::unsupported,
             "the experts of {} are square, and nothing tells which way round the adapter is",
             printable(weight.name));
      const LoraLayer layer =
          is_stacked ? for_each_expert(layers[i], weight.tensor->shape[0]) : layers[i];
      const std::string name = module + std::string(weight.name.substr(weight.name.rfind('.')));
      add(weight, layer, scale * adapter_.scale_of(name, layer.down->shape[is_stacked ? 1 : 0]),
          is_stacked && transposed.value_or(kind_.has_transposed_experts()));
    }
  }

  // A trained classifier has its own number of labels, and may be another class than the base.
  void follow_head() {
    for (const char* name : {"score", "classifier", "qa_outputs", "classifier.out_proj",
                             "classification_head.out_proj"}) {
      const auto head = adapter_.trained.find(fmt::format("{}.weight", name));
      if (head != adapter_.trained.end() && head->second.tensor->shape.size() == 2)
        model_.labels = head->second.tensor->shape[0];
    }
    if (!model_.labels || !kind_.is_known() || kind_.name() == ModelClass(kind_.config()).name())
      return;
    model_.architecture = kind_.name();
    // The base's own head is no part of this class.
    const std::vector<std::string> parts = kind_.parts();
    const std::string body = finder_.own_name(kind_.prefix());
    for (Item& item : items_) {
      const auto holds = [&](const std::string& part) {
        return item.name.starts_with(finder_.own_name(part));
      };
      if (!parts.empty() && !item.name.starts_with(body) && std::ranges::none_of(parts, holds))
        item.selected = false;
    }
  }

  // PEFT saves the embedding of added tokens, but not always the rest that has a row for each.
  void follow_vocabulary(const Dims& before) {
    const Dims after = word_embedding_shape(items_);
    if (after.empty() || after[0] == before[0] || before[0] == before[1]) return;
    for (Item& item : items_) {
      if (!item.tensor || !item.selected) continue;
      const Dims& shape = item.tensor->shape;
      if (item.name.ends_with("final_logits_bias") &&
          shape == Dims{1, before[0]}) {  // It is not trained.
        const std::int64_t added = std::max<std::int64_t>(after[0] - before[0], 0);
        const TensorPtr zeros =
            shared(lazy_tensor(TensorView(Tensor(item.tensor->dtype, {1, added}))));
        set(item, shared(slice(concatenate(std::vector{item.tensor, zeros}, 1), 1, 0, after[0])));
      } else if (!shape.empty() && shape[0] == before[0] && names_part_of_vocabulary(item.name)) {
        fail(ErrorKind::mismatch,
             "it has {} tokens, but lacks {}, of which the base has {}; put that layer into "
             "modules_to_save, or merge into the resized base",
             after[0], printable(item.name), before[0]);
      }
    }
  }

  const Adapter& adapter_;
  const ModelClass& kind_;
  Items& items_;
  ModelInfo& model_;
  LayerFinder finder_;
  std::vector<TieGroup> groups_;
  bool has_changed_ties_ = false;
  std::vector<TensorPtr> summed_;
};

}  // namespace

std::vector<TensorPtr> merge_adapter(Items& items, ModelInfo& model, const Adapter& adapter,
                                     double scale) {
  if (adapter.has_loose_names)
    return Merge(with_names_of(items, adapter), ModelClass(nullptr), items, model).run(scale);
  const std::optional<ModelConfig> config = model.config();
  const ModelClass kind = class_in_training(adapter, config ? &*config : nullptr);
  LoadedWeights loaded(items, kind, seen_by(adapter, kind));
  std::vector<TensorPtr> summed = Merge(adapter, kind, loaded.items, model).run(scale);
  items = loaded.as_stored();
  if (adapter.folder) model.adapters.push_back(*adapter.folder);
  return summed;
}

}  // namespace statedict::detail
