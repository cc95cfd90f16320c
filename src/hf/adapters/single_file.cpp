// The LoRAs of image and video models, which are one file. A layer's name starts with its
// component.
#include "hf/adapters/single_file.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "hf/adapters/readers.hpp"
#include "hf/model_info.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

constexpr auto kFileParts = std::to_array<LoraPart>({
    {".lora_A.weight", &LoraLayer::down},
    {".lora_B.weight", &LoraLayer::up},
    {".lora_B.bias", &LoraLayer::bias},
    {".lora_magnitude_vector", &LoraLayer::magnitude},
    {".lora_magnitude_vector.weight", &LoraLayer::magnitude},
    {".lora_down.weight", &LoraLayer::down},
    {".lora_up.weight", &LoraLayer::up},
    {".lora.down.weight", &LoraLayer::down},
    {".lora.up.weight", &LoraLayer::up},
    {".lora_linear_layer.down.weight", &LoraLayer::down},
    {".lora_linear_layer.up.weight", &LoraLayer::up},
    {"_lora.down.weight", &LoraLayer::down},
    {"_lora.up.weight", &LoraLayer::up},
});

struct Component {
  std::string_view in_adapter;  // Its prefixes, with spaces between them.
  std::string_view in_model;
};

// A longer prefix comes before one that it starts with. "" is a model that is the component alone.
constexpr auto kComponents = std::to_array<Component>({
    {"text_encoder_2. lora_te2_", "text_encoder_2."},
    {"text_encoder_3. lora_te3_", "text_encoder_3."},
    {"text_encoder. lora_te1_ lora_te_",
     " text_encoder. cond_stage_model.transformer. conditioner.embedders.0.transformer."},
    {"unet. transformer. diffusion_model. lora_unet_ lora_transformer_",
     " unet. transformer. diffusion_model. model.diffusion_model."},
});

std::vector<std::string_view> prefixes_in(std::string_view list) {
  std::vector<std::string_view> all;
  for (std::size_t begin = 0; begin <= list.size(); begin += all.back().size() + 1)
    all.push_back(list.substr(begin, list.find(' ', begin) - begin));
  return all;
}

// Null if it has none. Otherwise `name` loses its prefix.
const Component* take_component(std::string_view& name) {
  for (const Component& component : kComponents) {
    for (const std::string_view prefix : prefixes_in(component.in_adapter)) {
      if (!name.starts_with(prefix)) continue;
      name.remove_prefix(prefix.size());
      return &component;
    }
  }
  return nullptr;
}

// Without what differs among the libraries' versions.
std::string loose_name(std::string name) {
  std::ranges::replace(name, '.', '_');
  for (const std::string_view part : {"text_model_", "processor_"}) {
    if (const std::size_t at = name.find(part); at != std::string::npos)
      name.erase(at, part.size());
  }
  if (name.ends_with("to_out_0")) name.resize(name.size() - 2);
  return name;
}

// diffusers writes PEFT's settings of each component, with its name before each key.
class HeaderConfigs {
 public:
  explicit HeaderConfigs(const Tree& file) {
    const auto header =
        std::ranges::find(file.metadata, "lora_adapter_metadata",
                          [](const auto& pair) -> std::string_view { return pair.first; });
    if (header == file.metadata.end()) return;
    std::map<std::string, Dict> dicts;
    for (const Settings& one : Settings(parse_json_tree(header->second, tree_)).elements()) {
      const std::size_t own = one.name().find('.') + 1;
      dicts[std::string(one.name().substr(0, own))].items.emplace_back(
          tree_.add(std::string(one.name().substr(own))), one.value());
    }
    for (auto& [prefix, dict] : dicts)
      configs_.emplace(prefix, Settings(tree_.add(std::move(dict))));
  }

  [[nodiscard]] std::optional<double> scale_of(const std::string& module, std::int64_t rank) const {
    const std::size_t own = module.find('.') + 1;
    const auto found = configs_.find(module.substr(0, own));
    return found != configs_.end() ? std::optional(found->second.scale_of(module.substr(own), rank))
                                   : std::nullopt;
  }

 private:
  Tree tree_;
  std::map<std::string, LoraConfig> configs_;
};

}  // namespace

bool is_single_file_adapter(const Checkpoint& tensors) {
  const std::shared_ptr<const ModelInfo>& model = Internal::subtree(tensors).tree->model;
  if (model && model->is_adapter()) return false;
  return std::ranges::any_of(tensors.entries(), [](const Entry& entry) {
    std::string_view name = entry.name();
    return take_component(name) != nullptr && find_part(kFileParts, name) != nullptr;
  });
}

void read_single_file_adapter(Adapter& adapter, const Checkpoint& tensors) {
  constexpr std::string_view kAlpha = ".alpha";
  adapter.has_loose_names = adapter.follows_ties = true;
  std::map<std::string, double> alphas;
  for (const Entry& entry : tensors.entries()) {
    const std::string& name = entry.name();
    if (const LoraPart* const part = find_part(kFileParts, name)) {
      adapter.layers[name.substr(0, name.size() - part->suffix.size())].*part->member =
          Internal::tensor(entry);
    } else if (name.ends_with(kAlpha) && numel(entry.shape()) == 1) {
      alphas[name.substr(0, name.size() - kAlpha.size())] = entry.read().to_vector<double>()[0];
    } else {
      fail(ErrorKind::unsupported,
           "{} is no part of a plain LoRA, and statedict does not know what it does",
           printable(name));
    }
  }
  const HeaderConfigs configs(*Internal::subtree(tensors).tree);
  for (auto& [module, layer] : adapter.layers) {
    const std::int64_t rank = check_factors(layer, module);
    const auto alpha = alphas.extract(module);
    layer.scale = alpha ? alpha.mapped() / static_cast<double>(rank)
                        : configs.scale_of(module, rank).value_or(1);
    if (!std::isfinite(layer.scale))
      fail(ErrorKind::corrupt, "the alpha of {} is not finite", printable(module));
  }
  if (!alphas.empty())
    fail(ErrorKind::corrupt, "{} has an alpha, and no factors", printable(alphas.begin()->first));
}

Adapter with_names_of(const Items& model, Adapter adapter) {
  constexpr std::string_view kWeight = ".weight";
  std::multimap<std::string, std::string> modules;
  for (const Item& item : model) {
    if (!item.tensor || !item.name.ends_with(kWeight)) continue;
    const std::string module(item.name.substr(0, item.name.size() - kWeight.size()));
    modules.emplace(loose_name(module), module);
  }
  for (auto& [name, layer] : std::exchange(adapter.layers, {})) {
    std::string_view rest = name;
    const Component* const component = take_component(rest);
    std::vector<std::string> found;
    for (const std::string_view prefix :
         prefixes_in(component != nullptr ? component->in_model : "")) {
      const auto [begin, end] = modules.equal_range(loose_name(fmt::format("{}{}", prefix, rest)));
      std::transform(begin, end, std::back_inserter(found),
                     [](const auto& one) { return one.second; });
    }
    if (found.size() > 1)
      fail(ErrorKind::mismatch, "its layer {} may be any of {}", printable(name), list_text(found));
    if (!adapter.layers.emplace(found.empty() ? name : found[0], std::move(layer)).second)
      fail(ErrorKind::mismatch, "{} is not its only layer for that weight", printable(name));
  }
  return adapter;
}

}  // namespace statedict::detail
