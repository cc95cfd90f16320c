#include "hf/quantized/dequantize.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "hf/codes.hpp"
#include "hf/quantized/model.hpp"
#include "tensor/dtype.hpp"

namespace statedict::detail {
namespace quantized {
namespace {

struct Scheme {
  std::string_view method;
  void (*dequantize)(Model& model, const Settings& settings);
};

constexpr std::string_view kOnnxMethod = "onnx";

constexpr auto kSchemes = std::to_array<Scheme>({
    {"gptq", dequantize_gptq},
    {"awq", dequantize_awq},
    {"auto-round", dequantize_auto_round},
    {"intel/auto-round", dequantize_auto_round},
    {"bitsandbytes", dequantize_bitsandbytes},
    {"fp8", dequantize_fp8},
    {"fbgemm_fp8", dequantize_fp8},
    {"modelopt", dequantize_modelopt},
    {"mxfp4", dequantize_mxfp4},
    {"compressed-tensors", dequantize_compressed_tensors},
    {"mlx", dequantize_mlx},
    {"torchao", dequantize_torchao},
    {kOnnxMethod, dequantize_onnx},
});

struct Config {
  std::string method = {};  // Empty if nothing says that the model is quantized.
  Settings settings = Settings();
};

Config read_config(const Folder& folder, Tree& tree, std::string& model_type) {
  const auto read = [&](std::string_view name) {
    try {
      return Settings(folder.has(name) ? read_json_tree(*folder.open(name), tree) : nullptr);
    } catch (const Error& error) {
      rethrow_in(std::string(name), error);
    }
  };
  const Settings root = read("config.json");
  model_type = root.text("model_type");
  // MLX repeats its settings under quantization_config, where they may have another's method.
  if (root["quantization"]["group_size"].is_set()) return {"mlx", root["quantization"]};
  for (const Settings& own :
       {root["quantization_config"], root["text_config"]["quantization_config"],
        root["compression_config"]}) {
    if (own.elements().empty()) continue;
    const bool is_bitsandbytes = own.flag("load_in_4bit") || own.flag("load_in_8bit");
    return {own.word("quant_method", is_bitsandbytes ? "bitsandbytes" : "a method without a name"),
            own};
  }
  // The quantizers' own files, from before transformers knew of them.
  for (const auto& [name, method] : {std::pair("quantize_config.json", "gptq"),
                                     {"quant_config.json", "awq"},
                                     {"hf_quant_config.json", "modelopt"}}) {
    if (const Settings own = read(name); own.is_set())
      return {own.word("quant_method", method), own};
  }
  return {};
}

const Scheme* find_scheme(std::string_view method) {
  const auto* const scheme = std::ranges::find(kSchemes, method, &Scheme::method);
  return scheme != kSchemes.end() ? scheme : nullptr;
}

// `scheme` counts as `Coding::scheme` does.
Items with_settings(const Items& items, std::uint8_t scheme, const Quantization& quantization,
                    Tree& tree) {
  const Scheme* const found = find_scheme(quantization.method);
  if (found == nullptr) {
    std::vector<std::string> known(kSchemes.size());
    std::ranges::transform(kSchemes, known.begin(),
                           [](const Scheme& one) { return std::string(one.method); });
    fail(ErrorKind::unsupported, "it is quantized with {}, and statedict dequantizes only {}",
         printable(quantization.method), list_text(known, known.size()));
  }
  Model model(items, scheme, tree, quantization.model_type);
  found->dequantize(model, Settings(quantization.settings));
  return model.finish();
}

// These can be told by their tensors alone, and one file may have several of them.
Items without_settings(const Items& items, Tree& tree) {
  Model model(items, 0, tree);
  dequantize_bitsandbytes(model, Settings());
  dequantize_gguf_scales(model);
  dequantize_int8(model);
  dequantize_plain_fp8(model);
  return model.finish();
}

void expect_no_part(const Item& item, std::span<const Quantization> quantizations) {
  if (!item.selected || !item.tensor || (!item.coding.is_part() && !is_named_as_part(item))) return;
  if (item.coding.is_moved) fail_moved(item.name);
  if (item.coding.scheme == 0 || item.coding.scheme > quantizations.size()) {
    fail(ErrorKind::unsupported,
         "{} is quantized, but how cannot be told: there is no config.json with a "
         "quantization_config beside it",
         printable(item.name));
  }
  fail(ErrorKind::corrupt, "{} is quantized, but its scales are missing, or it is no part of {}",
       printable(item.name), quantizations[item.coding.scheme - 1].method);
}

}  // namespace
}  // namespace quantized

bool may_be_quantized(const Item& item) {
  return item.tensor && (item.coding.is_part() || is_named_as_part(item) ||
                         (item.tensor->shape.size() >= 2 && may_be_codes(*item.tensor) &&
                          !item.name.ends_with("_ids")));
}

std::optional<Quantization> read_quantization(const Folder& folder, const Limits& limits) {
  const auto tree = std::make_shared<Tree>();
  tree->limits = limits;
  std::string model_type;
  quantized::Config config = quantized::read_config(folder, *tree, model_type);
  if (config.method.empty()) return std::nullopt;
  return Quantization{std::move(config.method), config.settings.value(), tree, model_type};
}

Quantization mark_described_codes(std::span<Item> items, std::string_view json) {
  const auto tree = std::make_shared<Tree>();
  const Settings described(parse_json_tree(json, *tree));
  std::map<std::string, Coding::Role, std::less<>> roles;
  for (const Settings& node : described.elements()) {
    roles.emplace(node.name(), Coding::Role::codes);
    for (const char* part : {"scale", "zeros"}) roles.emplace(node.text(part), Coding::Role::scale);
  }
  for (Item& item : items) {
    const auto found = roles.find(item.name);
    item.coding = {found != roles.end() ? found->second : Coding::Role::none, false, 1};
  }
  return {std::string(quantized::kOnnxMethod), described.value(), tree};
}

void mark_by_config(std::span<Item> items, const Quantization& quantization) {
  const bool is_known = quantized::find_scheme(quantization.method) != nullptr;
  for (Item& item : items) {
    if (!item.tensor || item.coding.is_part()) continue;
    if (is_narrow_weight(item) || ((!is_known || is_named_as_part(item)) &&
                                   may_be_codes(*item.tensor) && may_be_quantized(item))) {
      item.coding.role = Coding::Role::codes;
    } else if (is_named_as_part(item) ||
               (!is_known && (item.name.ends_with("scales") || item.name.ends_with("scale")))) {
      item.coding.role = Coding::Role::scale;
    }
  }
}

std::string as_stored_note(const Quantization& quantization) {
  return fmt::format("it is quantized with {}, and its tensors are as stored{}",
                     printable(quantization.method),
                     quantized::find_scheme(quantization.method) != nullptr
                         ? "; dequantize (--dequantize) gives the weights"
                         : "");
}

void dequantize_items(Items& items, std::span<const Quantization> quantizations, Tree& tree) {
  for (std::size_t i = 0; i < quantizations.size(); ++i) {
    const auto scheme = static_cast<std::uint8_t>(i + 1);
    const auto is_its_part = [&](const Item& item) {
      return item.coding.scheme == scheme && item.coding.is_part();
    };
    if (std::ranges::any_of(items, is_its_part))
      items = quantized::with_settings(items, scheme, quantizations[i], tree);
  }
  items = quantized::without_settings(items, tree);
  for (Item& item : items) {
    quantized::expect_no_part(item, quantizations);
    item.coding = {};
  }
  expect_distinct_names(items);
}

}  // namespace statedict::detail
