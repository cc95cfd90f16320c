// The folder that PEFT saves.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/adapters/readers.hpp"
#include "hf/conventions.hpp"
#include "items/wrappers.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

constexpr auto kPeftParts = std::to_array<LoraPart>({
    {".lora_A.weight", &LoraLayer::down},
    {".lora_B.weight", &LoraLayer::up},
    {".lora_B.bias", &LoraLayer::bias},
    {".lora_embedding_A", &LoraLayer::down},
    {".lora_embedding_B", &LoraLayer::up},
    {".lora_magnitude_vector", &LoraLayer::magnitude},
    {".lora_magnitude_vector.weight", &LoraLayer::magnitude},
});

constexpr std::string_view kInnerLayer = ".base_layer";
constexpr std::string_view kTokenRows = ".trainable_tokens_delta";

// Whether the last whole segments of `name` are `end`.
bool ends_in_segments(std::string_view name, std::string_view end) {
  return name == end || name.ends_with(fmt::format(".{}", end));
}

// The ends of names that a list gives. It may have one for every module.
class NameEnds {
 public:
  explicit NameEnds(const std::vector<std::string>& ends) : ends_(ends.begin(), ends.end()) {
    for (const std::string& end : ends) lengths_.insert(end.size());
  }

  [[nodiscard]] bool has_end_of(std::string_view name) const {
    return std::ranges::any_of(lengths_, [&](std::size_t length) {
      return length <= name.size() &&
             ends_.contains(std::string(name.substr(name.size() - length)));
    });
  }
  [[nodiscard]] bool has_module_of(std::string_view name) const {
    for (std::size_t dot = 0; (dot = name.find('.', dot + 1)) != std::string_view::npos;) {
      if (has_end_of(name.substr(0, dot))) return true;
    }
    return false;
  }

 private:
  std::unordered_set<std::string> ends_;
  std::set<std::size_t> lengths_;
};

class PeftReader {
 public:
  PeftReader(Adapter& adapter, const Settings& settings)
      : adapter_(adapter), settings_(settings), saved_(settings.texts("modules_to_save")) {
    // A parameter without its module's name may be that of any module.
    std::vector<std::string> modules;
    for (const std::string& name : settings.texts("target_parameters")) {
      const std::size_t dot = name.rfind('.');
      modules.push_back('.' + (dot != std::string::npos ? name.substr(0, dot) : "experts"));
    }
    with_parameters_ = NameEnds(modules);
  }

  void add(const std::string& stored, const TensorPtr& tensor) {
    const std::string name = name_in_model(stored);
    const auto has = [&](std::string_view part) { return stored.find(part) != std::string::npos; };
    // These serve only the training, or repeat another tensor.
    if (has(".modules_to_save.") || has(".trainable_tokens_original") || has(".lora_velora_embed"))
      return;
    if (name.ends_with(kTokenRows))
      return add_tokens(name.substr(0, name.size() - kTokenRows.size()), tensor);
    if (const LoraPart* const part = find_part(kPeftParts, name)) {
      LoraLayer& layer =
          layer_of(name.substr(0, name.size() - part->suffix.size()),
                   std::string_view(stored).substr(0, stored.size() - part->suffix.size()));
      layer.*part->member = tensor;
      layer.is_embedding = part->suffix.starts_with(".lora_embedding") || layer.is_embedding;
    } else if (saved_.has_module_of(name) && !has(".original_module.")) {
      adapter_.trained[name] = {tensor, true};
    } else {
      // PEFT also saves an output layer that the base has only through a tie, or not at all.
      adapter_.shared_copies[name] = {
          tensor, has(kInnerLayer) || has(".original_module.") || names_output_layer(name)};
    }
  }

 private:
  // Each further parameter of a module wraps the ones before it.
  LoraLayer& layer_of(const std::string& module, std::string_view stored) {
    if (!with_parameters_.has_end_of('.' + module)) return adapter_.layers[module];
    std::size_t depth = 0;
    for (; stored.ends_with(kInnerLayer); stored.remove_suffix(kInnerLayer.size())) ++depth;
    std::vector<LoraLayer>& layers = adapter_.parameters[module];
    layers.resize(std::max(layers.size(), depth + 1));
    return layers[depth];
  }

  void add_tokens(const std::string& module, const TensorPtr& rows) {
    const char* const key =
        settings_["token_indices"].is_set() ? "token_indices" : "trainable_token_indices";
    if (settings_[key].is_set() && settings_[key].value()->is<Sequence>()) {
      adapter_.tokens[module + ".weight"] = {settings_.integers(key), rows,
                                             !names_output_layer(module + ".weight")};
      return;
    }
    for (const Settings& one : settings_[key].elements()) {
      if (!module.ends_with(one.name())) continue;
      adapter_.tokens[module + ".weight"] = {settings_[key].integers(one.name()), rows,
                                             names_word_embedding(module + ".weight")};
      return;
    }
    if (!names_output_layer(module + ".weight"))  // That repeats the rows of the embedding.
      fail(ErrorKind::corrupt, "its config has no {} for {}", key, printable(module));
  }

  Adapter& adapter_;
  Settings settings_;
  NameEnds saved_;
  NameEnds with_parameters_{{}};
};

// From 0.19 on, PEFT asks the experts' class how they lie.
bool is_before_swapped_experts(const std::string& version) {
  if (!version.starts_with("0.")) return version.empty();
  return parse_index(version.substr(2, version.find('.', 2) - 2)).value_or(0) < 19;
}

}  // namespace

LoraConfig::LoraConfig(const Settings& settings)
    : settings_(settings),
      ranks_(settings["rank_pattern"].value()),
      alphas_(settings["alpha_pattern"].value()) {
  if (const std::string method = settings.text("peft_type", "LORA");
      method != "LORA" && method != "TRAINABLE_TOKENS")
    fail(ErrorKind::unsupported, "its method is {}, and statedict merges only LoRA",
         printable(method));
  // The first are what it follows, and the others change nothing once the training is over.
  const std::optional<Settings> unknown = settings.unknown(
      "peft_type task_type auto_mapping peft_version r lora_alpha rank_pattern alpha_pattern "
      "use_rslora "
      "use_dora lora_bias bias fan_in_fan_out modules_to_save target_parameters "
      "ensure_weight_tying "
      "trainable_token_indices token_indices init_lora_weights "
      "base_model_name_or_path revision inference_mode target_modules exclude_modules lora_dropout "
      "layers_to_transform layers_pattern megatron_config megatron_core loftq_config eva_config "
      "corda_config astra_config lora_ga_config velora_config qalora_group_size runtime_config "
      "init_weights merge_weights modules_to_tie target_modules_to_tie lora_dtype lorap_lr_ratio "
      "lorap_emb_lr");
  if (unknown)
    fail(ErrorKind::unsupported, "statedict does not merge a LoRA with {}",
         printable(unknown->name()));
  const Settings start = settings["init_lora_weights"];
  if (start.is_true() && !start.value()->is<bool>() &&
      !is_among_words(start.as_text(), "gaussian eva orthogonal mica nora")) {
    fail(ErrorKind::unsupported,
         "its init_lora_weights is {}, which changes the base model too; have PEFT save it as a "
         "plain LoRA, with path_initial_model_for_weight_conversion",
         repr(*start.value()));
  }
}

double LoraConfig::scale_of(const std::string& module, std::int64_t rank) const {
  const auto number = [&](const char* key, const ModulePatterns& patterns) {
    const Value* const own = patterns.find(module);
    return own != nullptr ? Settings(own, key).as_number() : settings_.number(key);
  };
  const double wanted = number("r", ranks_);
  if (wanted != static_cast<double>(rank))
    fail(ErrorKind::corrupt, "the factors of {} have the rank {}, and its config says rank {}",
         printable(module), rank, wanted);
  return number("lora_alpha", alphas_) /
         (settings_["use_rslora"].is_true() ? std::sqrt(wanted) : wanted);
}

std::string name_in_model(std::string_view stored) {
  constexpr std::string_view kWrapper = "base_model.model.";
  std::string name = without_wrappers(stored, true);
  if (name.starts_with(kWrapper)) name = without_wrappers(name.substr(kWrapper.size()), true);
  for (const std::string_view inner : {".base_layer.", ".original_module.", ".token_adapter."}) {
    for (std::size_t at = name.find(inner); at != std::string::npos; at = name.find(inner, at))
      name.erase(at, inner.size() - 1);
  }
  return name;
}

void read_peft_adapter(Adapter& adapter, const Checkpoint& tensors, const Settings& settings,
                       const std::shared_ptr<const Tree>& tree) {
  const auto config = std::make_shared<LoraConfig>(settings);
  adapter.task = settings.text("task_type");
  adapter.model_class = settings["auto_mapping"].text("base_model_class");
  adapter.fan_in_fan_out = settings["fan_in_fan_out"].is_true();
  adapter.asks_for_ties = settings["ensure_weight_tying"].is_true();
  adapter.may_have_turned_experts = is_before_swapped_experts(settings.text("peft_version"));
  adapter.scale_of = [config, tree](const std::string& name, std::int64_t rank) {
    return config->scale_of(name, rank);
  };
  adapter.targets_parameter = [targets =
                                   settings.texts("target_parameters")](std::string_view name) {
    return std::ranges::any_of(targets,
                               [&](const std::string& end) { return ends_in_segments(name, end); });
  };
  PeftReader reader(adapter, settings);
  for (const Entry& entry : tensors.entries()) reader.add(entry.name(), Internal::tensor(entry));
  for (auto& [module, layer] : adapter.layers) {
    if (settings["use_dora"].is_true() != (layer.magnitude != nullptr))
      fail(ErrorKind::corrupt, "the tensors of {} are not those that its config calls for",
           printable(module));
    layer.scale = config->scale_of(module, check_factors(layer, module));
  }
  for (const auto& [module, layers] : adapter.parameters) {
    for (const LoraLayer& layer : layers) check_factors(layer, module);
  }
}

}  // namespace statedict::detail
