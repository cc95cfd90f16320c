#include "hf/peft_adapter.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "hf/model_files.hpp"
#include "hf/model_info.hpp"
#include "hf/module_patterns.hpp"
#include "io/local_store.hpp"
#include "tensor/dtype.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

struct LoraPart {
  std::string_view suffix;
  TensorPtr LoraLayer::*member;
};

constexpr auto kLoraParts = std::to_array<LoraPart>({
    {".lora_A.weight", &LoraLayer::down},
    {".lora_B.weight", &LoraLayer::up},
    {".lora_B.bias", &LoraLayer::bias},
    {".lora_embedding_A", &LoraLayer::down},
    {".lora_embedding_B", &LoraLayer::up},
    {".lora_magnitude_vector", &LoraLayer::magnitude},
    {".lora_magnitude_vector.weight", &LoraLayer::magnitude},
});

class AdapterConfig {
 public:
  explicit AdapterConfig(const Value* root)
      : root_(root),
        ranks_(find_item(root, "rank_pattern")),
        alphas_(find_item(root, "alpha_pattern")) {
    const Value* const saved = find_item(root, "modules_to_save");
    for (const Child& child : saved != nullptr ? children(*saved) : std::vector<Child>()) {
      const auto* name = child.value->get<std::string>();
      if (name == nullptr)
        fail(ErrorKind::corrupt, "its modules_to_save has {}", repr(*child.value));
      saved_.insert(*name);
      saved_lengths_.insert(name->size());
    }
  }

  // As Python would test it.
  [[nodiscard]] bool is_true(const std::string& key) const {
    constexpr auto kFalse =
        std::to_array<std::string_view>({"None", "False", "0", "[]", "{}", "''"});
    return std::ranges::count(kFalse, text(key)) == 0;
  }

  [[nodiscard]] std::string text(const std::string& key) const {
    const Value* const value = find_item(root_, key);
    return value != nullptr ? repr(*value) : "None";
  }

  [[nodiscard]] double rank_of(const std::string& module) const {
    return number("r", ranks_.find(module));
  }
  [[nodiscard]] double alpha_of(const std::string& module) const {
    return number("lora_alpha", alphas_.find(module));
  }

  // Whether the tensor lies in a module that was trained whole.
  [[nodiscard]] bool saves_module_of(std::string_view name) const {
    for (std::size_t dot = 0; (dot = name.find('.', dot + 1)) != std::string_view::npos;) {
      for (const std::size_t length : saved_lengths_) {
        if (length <= dot && saved_.contains(name.substr(dot - length, length))) return true;
      }
    }
    return false;
  }

  // Without a task, PEFT records the model's class.
  [[nodiscard]] std::string task_and_class() const {
    const Value* const name = find_item(find_item(root_, "auto_mapping"), "base_model_class");
    return text("task_type") + (name != nullptr ? repr(*name) : "");
  }

  void expect_mergeable() const {
    if (text("peft_type") != "'LORA'") {
      fail(ErrorKind::unsupported, "its method is {}, and statedict merges only LoRA",
           text("peft_type"));
    }
    for (const char* key :
         {"alora_invocation_tokens", "arrow_config", "kasa_config", "layer_replication",
          "target_parameters", "trainable_token_indices", "use_bdlora", "use_qalora"}) {
      if (is_true(key))
        fail(ErrorKind::unsupported, "statedict does not merge a LoRA with {}", key);
    }
    constexpr auto kPlainStarts = std::to_array<std::string_view>(
        {"None", "True", "False", "'gaussian'", "'eva'", "'orthogonal'", "'mica'", "'nora'"});
    if (const std::string start = text("init_lora_weights");
        std::ranges::count(kPlainStarts, start) == 0) {
      fail(ErrorKind::unsupported,
           "its init_lora_weights is {}, which changes the base model too; have PEFT save it as a "
           "plain LoRA, with path_initial_model_for_weight_conversion",
           start);
    }
  }

 private:
  // `own` is what a pattern says for the module, or null.
  [[nodiscard]] double number(const std::string& key, const Value* own) const {
    const Value* const value = own != nullptr ? own : find_item(root_, key);
    if (value != nullptr && value->is<std::int64_t>())
      return static_cast<double>(*value->get<std::int64_t>());
    if (value != nullptr && value->is<double>() && std::isfinite(*value->get<double>()))
      return *value->get<double>();
    fail(ErrorKind::corrupt, "its {} is {}, and must be a finite number", key,
         value != nullptr ? repr(*value) : "missing");
  }

  const Value* root_;
  ModulePatterns ranks_;
  ModulePatterns alphas_;
  std::unordered_set<std::string_view> saved_;
  std::set<std::size_t> saved_lengths_;
};

// Without what PEFT's wrappers add.
std::string name_in_model(std::string name) {
  constexpr std::string_view kWrapper = "base_model.model.";
  constexpr std::string_view kInner = ".base_layer.";
  if (name.starts_with(kWrapper)) name.erase(0, kWrapper.size());
  for (std::size_t at = name.find(kInner); at != std::string::npos; at = name.find(kInner, at))
    name.erase(at, kInner.size() - 1);
  return name;
}

void add_tensor(PeftAdapter& adapter, const Entry& entry, const AdapterConfig& config) {
  const TensorPtr& tensor = Internal::tensor(entry);
  ReadBudget().admit(entry.name(), *tensor);
  const std::string name = name_in_model(entry.name());
  // With bias="all" or added tokens, PEFT also saves both copies within a module that it wraps.
  for (const std::string_view inner : {".original_module.bias", ".modules_to_save.bias",
                                       ".original_module.weight", ".modules_to_save.weight"}) {
    if (name.ends_with(inner)) return;
  }
  for (const auto& [suffix, member] : kLoraParts) {
    if (!name.ends_with(suffix)) continue;
    if (!is_floating(tensor->dtype))
      fail(ErrorKind::corrupt, "{} is {}", printable(name), to_string(tensor->dtype));
    LoraLayer& layer = adapter.layers[name.substr(0, name.size() - suffix.size())];
    layer.*member = tensor;
    layer.is_embedding = layer.is_embedding || suffix.starts_with(".lora_embedding");
    return;
  }
  // PEFT also saves an output layer that the base has only through a tie.
  const bool is_head =
      entry.name().ends_with(".base_layer.weight") || name.ends_with("lm_head.weight");
  const bool is_trained = config.saves_module_of(name);
  adapter.replacements[name] = {tensor, is_head || is_trained, is_trained};
}

void settle(LoraLayer& layer, const std::string& module, const AdapterConfig& config) {
  if (!layer.down || !layer.up || config.is_true("use_dora") != (layer.magnitude != nullptr))
    fail(ErrorKind::corrupt, "the tensors of {} are not those that its config calls for",
         printable(module));
  const double rank = config.rank_of(module);
  const Dims& down = layer.down->shape;
  const Dims& up = layer.up->shape;
  if (down.size() < 2 || up.size() != down.size() || up[1] != down[0] || rank < 1 ||
      static_cast<double>(down[0]) != rank || numel(Extents(up).subspan(2)) != 1) {
    fail(ErrorKind::corrupt, "{} and {} of {} are no factors of rank {}", shape_text(up),
         shape_text(down), printable(module), rank);
  }
  layer.scale = config.alpha_of(module) / (config.is_true("use_rslora") ? std::sqrt(rank) : rank);
}

}  // namespace

// A folder that has the base model too would open as that.
Checkpoint open_adapter(const std::string& path,
                        const std::function<Checkpoint(const std::string&)>& open) {
  try {
    if (path.ends_with(".safetensors") || path.ends_with(".bin")) return open(path);
    const std::string folder = path.substr(0, path.find_last_not_of('/') + 1);
    try {
      return open(Folder::joined(folder, "adapter_model.safetensors"));
    } catch (const Error& error) {
      if (!error.is_no_such_file()) throw;
      try {
        Checkpoint older = open(Folder::joined(folder, "adapter_model.bin"));
        // A broken link is there, although opening it finds no file.
        const std::optional<Folder>& home = Internal::subtree(older).tree->model->home;
        if (home && home->has("adapter_model.safetensors")) throw Error(error);
        return older;
      } catch (const Error& second) {
        throw Error(second.is_no_such_file() ? error : second);
      }
    }
  } catch (const Error& error) {
    rethrow_in("cannot merge " + shown_path(path), error);
  }
}

PeftAdapter read_peft_adapter(const Checkpoint& tensors) {
  const Tree& tree = *Internal::subtree(tensors).tree;
  PeftAdapter adapter;
  adapter.name = tree.name;
  if (tree.model) adapter.folder = tree.model->home;
  try {
    if (!adapter.folder || !adapter.folder->has(kAdapterConfigFile))
      throw Error::no_such_file(fmt::format("there is no {} beside it", kAdapterConfigFile));
    Tree settings;
    const Value* root = nullptr;
    try {
      root = read_json_tree(*adapter.folder->open(kAdapterConfigFile), settings);
    } catch (const Error& error) {
      rethrow_in(kAdapterConfigFile, error);
    }
    const AdapterConfig config(root);
    config.expect_mergeable();
    const std::string task = config.task_and_class();
    const auto has = [&](std::string_view word) { return task.find(word) != std::string::npos; };
    adapter.fan_in_fan_out = config.is_true("fan_in_fan_out");
    adapter.is_for_causal_model = has("'CAUSAL_LM'") || has("ForCausalLM'") || has("LMHeadModel'");
    adapter.may_have_output_layer =
        adapter.is_for_causal_model || has("LM'") || has("Generation'") || has("PreTraining'");
    adapter.keeps_ties = config.is_true("ensure_weight_tying");
    for (const Entry& entry : tensors.entries()) add_tensor(adapter, entry, config);
    if (adapter.layers.empty()) fail(ErrorKind::corrupt, "it has no lora_A and lora_B");
    for (auto& [module, layer] : adapter.layers) settle(layer, module, config);
  } catch (const Error& error) {
    rethrow_in("cannot merge " + adapter.name, error);
  }
  return adapter;
}

}  // namespace statedict::detail
