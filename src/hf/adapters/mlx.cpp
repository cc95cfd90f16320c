// The folder that mlx_lm.lora saves. Its config has the scale itself.
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/adapters/readers.hpp"
#include "hf/conventions.hpp"
#include "tensor/views.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

void read_mlx_adapter(Adapter& adapter, const Checkpoint& tensors, const Settings& settings) {
  constexpr auto kParts = std::to_array<LoraPart>(
      {{".lora_a", &LoraLayer::down}, {".lora_b", &LoraLayer::up}, {".m", &LoraLayer::magnitude}});
  const std::string type =
      settings.word("fine_tune_type", settings.flag("use_dora") ? "dora" : "lora");
  if (type != "lora" && type != "dora")
    fail(ErrorKind::unsupported, "its fine_tune_type is {}, and statedict merges only LoRA",
         printable(type));
  const Settings lora = settings["lora_parameters"];
  // Some versions multiply the scale by alpha over the rank, and others pass it over.
  const bool has_plain_alpha = lora.number("alpha", lora.number("rank")) == lora.number("rank");
  if (const auto unknown = lora.unknown(has_plain_alpha ? "rank scale dropout keys alpha"
                                                        : "rank scale dropout keys")) {
    fail(ErrorKind::unsupported,
         "its lora_parameters have {}, whose effect is not known; leave only the scale that it was "
         "trained with",
         printable(unknown->name()));
  }
  adapter.follows_ties = true;
  for (const Entry& entry : tensors.entries()) {
    const std::string& name = entry.name();
    const TensorPtr& tensor = Internal::tensor(entry);
    const LoraPart* const part = find_part(kParts, name);
    if (part == nullptr) {
      adapter.shared_copies[name] = {tensor};
      continue;
    }
    // The factors of experts lie as PEFT's do, and all others are transposed.
    const bool is_matrix = tensor->shape.size() == 2;
    adapter.layers[name.substr(0, name.size() - part->suffix.size())].*part->member =
        is_matrix ? shared(transpose(*tensor, 0, 1)) : tensor;
  }
  for (auto& [module, layer] : adapter.layers) {
    layer.is_embedding = names_word_embedding(module + ".weight");
    layer.is_stacked = layer.down && layer.down->shape.size() == 3;
    layer.scale = lora.number("scale");
    check_factors(layer, module);
    if ((type == "dora") != (layer.magnitude != nullptr) || (layer.magnitude && layer.is_embedding))
      fail(ErrorKind::unsupported, "the tensors of {} are not those of a {} that statedict merges",
           printable(module), type);
  }
}

}  // namespace statedict::detail
