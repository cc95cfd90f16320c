#include "formats/quantized/dequantize.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "formats/quantized/model.hpp"
#include "tensor/dtype.hpp"

namespace statedict::detail {
namespace quantized {
namespace {

struct Scheme {
  std::string_view method;
  void (*dequantize)(Model& model, const Settings& settings);
};

constexpr auto kSchemes = std::to_array<Scheme>({
    {"gptq", dequantize_gptq},
    {"awq", dequantize_awq},
    {"bitsandbytes", dequantize_bitsandbytes},
    {"fp8", dequantize_fp8},
    {"fbgemm_fp8", dequantize_fp8},
    {"modelopt", dequantize_modelopt},
    {"mxfp4", dequantize_mxfp4},
    {"compressed-tensors", dequantize_compressed_tensors},
    {"mlx", dequantize_mlx},
});

struct Config {
  std::string method = {};  // Empty if nothing says that the model is quantized.
  Settings settings = Settings();
};

Config read_config(const Folder& folder, Tree& tree) {
  const auto read = [&](std::string_view name) {
    try {
      return Settings(folder.has(name) ? read_json_tree(*folder.open(name), tree) : nullptr);
    } catch (const Error& error) {
      rethrow_in(std::string(name), error);
    }
  };
  const Settings root = read("config.json");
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

// The name of the first tensor that `test` holds of, or null.
const std::string* first_tensor(const Dict& dict,
                                bool (*test)(std::string_view, const LazyTensor&)) {
  for (const auto& [key, value] : dict.items) {
    const auto* name = key->get<std::string>();
    const auto* node = value->get<TensorValue>();
    if (name != nullptr && node != nullptr && test(*name, *node->tensor)) return name;
  }
  return nullptr;
}

bool is_of_bitsandbytes(std::string_view name, const LazyTensor& /*tensor*/) {
  return name.ends_with(".SCB") || name.ends_with(".quant_map") ||
         name.find(".quant_state.bitsandbytes__") != std::string_view::npos;
}

// Whether it cannot be a weight as it is, or only makes sense beside one that cannot.
bool is_part(std::string_view name, const LazyTensor& tensor) {
  const bool is_wide = is_floating(tensor.dtype) && element_size(tensor.dtype) > 1;
  return name.ends_with("weight_scale") || name.ends_with("_scale_inv") ||
         (!is_wide && (name.ends_with("qweight") || name.ends_with("weight_packed") ||
                       name.ends_with("_blocks")));
}

bool is_coded_weight(std::string_view name, const LazyTensor& tensor) {
  return name.ends_with("weight") && !tensor.failure && tensor.shape.size() >= 2 &&
         (is_integral(tensor.dtype) || element_size(tensor.dtype) == 1);
}

// Any scheme, even one that we do not know, stores something narrow.
bool is_narrow(std::string_view name, const LazyTensor& tensor) {
  return is_part(name, tensor) || is_of_bitsandbytes(name, tensor) ||
         (tensor.shape.size() >= 2 && !name.ends_with("_ids") &&
          (is_integral(tensor.dtype) || element_size(tensor.dtype) == 1));
}

const Scheme* find_scheme(std::string_view method) {
  const auto* const scheme = std::ranges::find(kSchemes, method, &Scheme::method);
  return scheme != kSchemes.end() ? scheme : nullptr;
}

const Value* dequantize(const Dict& dict, const Config& config, Tree& tree) {
  const Scheme* const scheme = find_scheme(config.method);
  if (scheme == nullptr) {
    std::vector<std::string> known(kSchemes.size());
    std::ranges::transform(kSchemes, known.begin(),
                           [](const Scheme& one) { return std::string(one.method); });
    fail(ErrorKind::unsupported, "it is quantized with {}, and statedict dequantizes only {}",
         printable(config.method), list_text(known, known.size()));
  }
  Model model(dict, tree);
  scheme->dequantize(model, config.settings);
  const Value* const result = model.finish();
  for (const auto test : {is_part, is_coded_weight}) {
    if (const std::string* const left = first_tensor(*result->get<Dict>(), test)) {
      fail(ErrorKind::corrupt,
           "{} is quantized, but its scales are missing, or it is no part of {}", printable(*left),
           config.method);
    }
  }
  return result;
}

// Only our own int8 can be told by its tensors alone.
const Value* dequantize_without_settings(const Value* root, Tree& tree) {
  const Value* const result = dequantize_int8(root, tree);
  tree.was_dequantized = tree.was_dequantized || result != root;
  const auto is_packed = [](std::string_view name, const LazyTensor& tensor) {
    return is_part(name, tensor) ||
           (is_coded_weight(name, tensor) && tensor.dtype == DType::uint32);
  };
  if (const std::string* const part = first_tensor(*result->get<Dict>(), is_packed)) {
    fail(ErrorKind::unsupported,
         "{} is quantized, but how cannot be told: there is no config.json with a "
         "quantization_config beside it",
         printable(*part));
  }
  return result;
}

}  // namespace
}  // namespace quantized

const Value* dequantize_model(const Value* root, const Folder* folder, OpenContext& context) {
  using namespace quantized;
  const auto* dict = root->get<Dict>();
  if (dict == nullptr ||
      (context.tree.format != "safetensors" && !context.tree.format.starts_with("pytorch"))) {
    return root;
  }
  // Most models have nothing narrow, and are spared the reading of their config.
  const auto lacks_config = [&] {
    return !context.dequantize && (folder == nullptr || !folder->has("config.json"));
  };
  // Asking a server costs more than looking at every tensor, and asking a disk as much as this
  // many.
  constexpr std::size_t kTensorsPerLookup = 1000;
  const bool asks_first = !context.is_remote && dict->items.size() > kTensorsPerLookup;
  if (asks_first && lacks_config()) return root;
  if (first_tensor(*dict, is_narrow) == nullptr)
    return context.dequantize ? dequantize_without_settings(root, context.tree) : root;
  if (!asks_first && lacks_config()) return root;
  Tree settings;
  settings.limits = context.tree.limits;
  Config config;
  try {
    if (folder != nullptr) config = read_config(*folder, settings);
  } catch (const Error&) {
    if (context.dequantize) throw;
  }
  if (config.method.empty() && first_tensor(*dict, is_of_bitsandbytes))
    config.method = "bitsandbytes";

  if (!config.method.empty())
    (context.dequantize ? context.tree.was_dequantized : context.tree.is_quantized) = true;
  if (!config.method.empty() && context.dequantize) return dequantize(*dict, config, context.tree);
  if (!config.method.empty()) {
    context.tree.add_note(fmt::format(
        "it is quantized with {}, and its tensors are as stored{}", printable(config.method),
        find_scheme(config.method) != nullptr ? "; dequantize (--dequantize) gives the weights"
                                              : ""));
    return root;
  }
  return context.dequantize ? dequantize_without_settings(root, context.tree) : root;
}

}  // namespace statedict::detail
