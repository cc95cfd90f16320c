#include "steps/peft_adapter.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/local_store.hpp"
#include "io/store.hpp"
#include "steps/pattern.hpp"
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
  explicit AdapterConfig(Checkpoint file) : file_(std::move(file)) {}

  // As Python would test it.
  [[nodiscard]] bool is_true(const std::string& key) const {
    constexpr auto kFalse =
        std::to_array<std::string_view>({"None", "False", "0", "[]", "{}", "''"});
    return std::ranges::count(kFalse, text(key)) == 0;
  }

  [[nodiscard]] std::string text(const std::string& key) const {
    const Value* const value = find_item(Internal::subtree(file_).root, key);
    return value != nullptr ? repr(*value) : "None";
  }

  // A number that `patterns` may override for a module.
  [[nodiscard]] double number(const std::string& key, const std::string& patterns,
                              const std::string& module) const {
    for (const std::string& pattern : keys(patterns)) {
      if (Pattern("^(.*\\.)?(" + pattern + ")$").matches(module))
        return file_[patterns][pattern].as<double>();
    }
    return file_[key].as<double>();
  }

  // Whether the tensor lies in a module that was trained whole.
  [[nodiscard]] bool saves_module_of(const std::string& name) const {
    return std::ranges::any_of(keys("modules_to_save"), [&](const std::string& index) {
      return name.find(file_["modules_to_save"][index].as<std::string>() + '.') !=
             std::string::npos;
    });
  }

  // Without a task, PEFT records the model's class.
  [[nodiscard]] bool is_for_causal_model() const {
    const Value* const name =
        find_item(find_item(Internal::subtree(file_).root, "auto_mapping"), "base_model_class");
    const std::string kind = name != nullptr ? repr(*name) : "";
    return text("task_type") == "'CAUSAL_LM'" || kind.ends_with("ForCausalLM'") ||
           kind.ends_with("LMHeadModel'");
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
  [[nodiscard]] std::vector<std::string> keys(const std::string& key) const {
    return is_true(key) ? file_[key].keys() : std::vector<std::string>();
  }

  Checkpoint file_;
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
  const double rank = config.number("r", "rank_pattern", module);
  const Dims& down = layer.down->shape;
  const Dims& up = layer.up->shape;
  if (down.size() < 2 || up.size() != down.size() || up[1] != down[0] || rank < 1 ||
      static_cast<double>(down[0]) != rank || numel(Extents(up).subspan(2)) != 1) {
    fail(ErrorKind::corrupt, "{} and {} of {} are no factors of rank {}", shape_text(up),
         shape_text(down), printable(module), rank);
  }
  layer.scale = config.number("lora_alpha", "alpha_pattern", module) /
                (config.is_true("use_rslora") ? std::sqrt(rank) : rank);
}

// A folder that has the base model too would open as that.
Checkpoint open_in_folder(const std::string& folder, const Opener& open) {
  try {
    return open(Folder::joined(folder, "adapter_model.safetensors"));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::io) throw;
    try {
      return open(Folder::joined(folder, "adapter_model.bin"));
    } catch (const Error& second) {
      throw Error(second.kind() == ErrorKind::io ? error : second);
    }
  }
}

}  // namespace

PeftAdapter read_peft_adapter(const std::string& path, const Opener& open) {
  const bool is_file = path.ends_with(".safetensors") || path.ends_with(".bin");
  const std::string folder(is_file ? folder_name(path)
                                   : path.substr(0, path.find_last_not_of('/') + 1));
  PeftAdapter adapter;
  adapter.name = shown_path(path);
  try {
    const AdapterConfig config(open(Folder::joined(folder, "adapter_config.json")));
    config.expect_mergeable();
    adapter.fan_in_fan_out = config.is_true("fan_in_fan_out");
    adapter.is_for_causal_model = config.is_for_causal_model();
    adapter.keeps_ties = config.is_true("ensure_weight_tying");
    for (const Entry& entry : (is_file ? open(path) : open_in_folder(folder, open)).entries())
      add_tensor(adapter, entry, config);
    if (adapter.layers.empty()) fail(ErrorKind::corrupt, "it has no lora_A and lora_B");
    for (auto& [module, layer] : adapter.layers) settle(layer, module, config);
  } catch (const Error& error) {
    rethrow_in("cannot merge " + adapter.name, error);
  }
  return adapter;
}

}  // namespace statedict::detail
