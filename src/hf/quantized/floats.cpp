// The schemes whose codes are small floats: fp8, NVIDIA's ModelOpt, gpt-oss's MXFP4 and GGUF's
// NVFP4.
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "hf/codes.hpp"
#include "hf/quantized/model.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tensor/blocks.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::quantized {
namespace {

// Older libraries have no dtype for a bare exponent.
LazyTensor as_floats(const LazyTensor& scales) {
  return scales.dtype == DType::uint8 ? look_up(scales, byte_table(DType::float8_e8m0fnu)) : scales;
}

void drop_activation_scales(Model& model) {
  for (const char* suffix :
       {".input_scale", "proj_input_scale", ".input_scale_ub", "activation_scale", ".qscale_act",
        ".scale_input", ".output_scale", ".q_scale", ".k_scale", ".v_scale", ".kv_scale",
        ".prob_scale", "k_proj.k_bias", "v_proj.v_bias"}) {
    model.drop(suffix);
  }
}

bool is_float8(const LazyTensor& tensor) {
  return is_floating(tensor.dtype) && element_size(tensor.dtype) == 1 &&
         tensor.dtype != DType::float8_e8m0fnu;
}

// Calls `visit` with the name of each tensor of bytes that has a scale, and with the scale's name.
void for_each_scaled(Model& model,
                     const std::function<void(const std::string&, const std::string&)>& visit) {
  model.for_each("", [&](const std::string& weight) {
    const LazyTensor& codes = *model.find(weight);
    if (element_size(codes.dtype) != 1 || !may_be_codes(codes)) return;
    for (const std::string& scale : scale_names(weight)) {
      if (model.find(scale) != nullptr) return visit(weight, scale);
    }
  });
}

constexpr std::int64_t kExponentGroup = 32;

LazyTensor float4_values(const LazyTensor& pairs) {
  return look_up(all_codes(pairs, 4), float4_table());
}

// An empty `block` leaves it to the shape of the scales.
LazyTensor fp8_weight(const LazyTensor& codes, const LazyTensor& scales, const Dims& block) {
  if (!is_float8(codes))
    fail(ErrorKind::mismatch, "it is {}, and no float8", to_string(codes.dtype));
  return block.empty() || scales.shape.size() < 2
             ? scaled_by_shape(codes, scales)
             : apply_scales({codes, scales, block[0], block[1]});
}

// ComfyUI says how each layer is stored, in a tensor of JSON or in the file's header.
void expect_comfy_fp8(const Settings& layer) {
  expect_known(layer, "format full_precision_matrix_mult");
  if (const std::string format = layer.word("format"); !format.starts_with("float8"))
    fail_setting("format", format);
}

void take_comfy_settings(Model& model) {
  Tree scratch;
  model.for_each("comfy_quant", [&](const std::string& layer) {
    const Tensor json = model.read(layer + "comfy_quant", DType::uint8);
    expect_comfy_fp8(
        Settings(parse_json_tree({static_cast<const char*>(json.data()), json.nbytes()}, scratch)));
  });
  std::erase_if(model.tree().metadata, [&](const auto& pair) {
    if (pair.first != "_quantization_metadata") return false;
    for (const Settings& layer :
         Settings(parse_json_tree(pair.second, scratch))["layers"].elements())
      expect_comfy_fp8(layer);
    return true;
  });
  model.for_each("scaled_fp8", [&](const std::string& stem) { model.take(stem + "scaled_fp8"); });
}

}  // namespace

// `X_scale_inv` multiplies, despite its name, unless the settings say otherwise.
void dequantize_fp8(Model& model, const Settings& settings) {
  expect_known(
      settings,
      "quant_method activation_scheme activation_scale_ub weight_block_size fmt scale_fmt "
      "expert_dtype modules_to_not_convert modules_to_convert ignored_layers dequantize "
      "kv_cache_scheme is_checkpoint_fp8_serialized format checkpoint_format method meta bits "
      "group_size sym pack_dtype lm_head weight_scale_method weight_scale_semantics");
  const Dims block = settings.integers("weight_block_size");
  if (!block.empty() && block.size() != 2) fail_setting("weight_block_size", shape_text(block));
  const std::string semantics = settings.word("weight_scale_semantics");
  if (!semantics.empty() && semantics != "inverse")
    fail_setting("weight_scale_semantics", semantics);
  for_each_scaled(model, [&](const std::string& weight, const std::string& scale) {
    const LazyTensor codes = model.take(weight);
    LazyTensor scales = as_floats(model.take(scale));
    if (semantics == "inverse") scales = reciprocal(scales);
    // DeepSeek keeps the 4-bit floats of its experts as pairs in int8.
    model.put(weight, weight,
              codes.dtype == DType::int8
                  ? apply_scales({float4_values(codes), scales, 1, kExponentGroup})
                  : fp8_weight(codes, scales, block));
  });
  drop_activation_scales(model);
}

// Without settings, nothing says how large a block is, or whether an `X_scale_inv` divides.
void dequantize_plain_fp8(Model& model) {
  bool has_any = false;
  for_each_scaled(model, [&](const std::string& weight, const std::string& scale) {
    const LazyTensor& codes = *model.find(weight);
    const Dims& shape = model.find(scale)->shape;
    const bool is_by_row = codes.shape.size() == 2 && shape == Dims{codes.shape[0], 1};
    if (!is_float8(codes) || scale.ends_with("_inv") || (numel(shape) != 1 && !is_by_row)) return;
    has_any = true;
    model.put(weight, weight, scaled_by_shape(model.take(weight), as_floats(model.take(scale))));
  });
  if (!has_any) return;
  take_comfy_settings(model);
  drop_activation_scales(model);
}

// Each layer's tensors tell its scheme, so a mixture needs no more than a check of its list.
void dequantize_modelopt(Model& model, const Settings& settings) {
  const Settings own = settings["quantization"].is_set() ? settings["quantization"] : settings;
  std::vector<Settings> schemes = own["quantized_layers"].elements();
  schemes.push_back(own);
  for (const Settings& scheme : schemes) {
    expect_known(scheme,
                 "quant_method quant_algo kv_cache_quant_algo kv_cache_scheme group_size producer "
                 "exclude_modules ignore config_groups quantized_layers pre_quant_scale");
    const std::string algorithm = scheme.word("quant_algo", "not given");
    if (!is_among_words(
            algorithm, "fp8 fp8_per_channel_per_token nvfp4 nvfp4_awq w4a16_nvfp4 mixed_precision"))
      fail_setting("quant_algo", algorithm);
  }
  constexpr std::int64_t kGroup = 16;
  for_each_scaled(model, [&](const std::string& weight, const std::string& scale) {
    const LazyTensor codes = model.take(weight);
    if (codes.dtype != DType::uint8)
      return model.put(weight, weight, fp8_weight(codes, model.take(scale), {}));
    const LazyTensor scales = scaled_by_shape(model.take(scale), model.take(scale + "_2"));
    // Stacked experts of [experts, inputs, outputs] are packed down their inputs.
    const std::size_t rank = with_rank(codes, 2).shape.size();
    const bool is_turned =
        rank == 3 && scales.shape.size() == rank && scales.shape[2] == codes.shape[2];
    const auto turn = [&](const LazyTensor& part) {
      return is_turned ? transpose(part, -2, -1) : part;
    };
    model.put(weight, weight,
              turn(apply_scales({float4_values(turn(codes)), turn(scales), 1, kGroup})));
  });
  model.for_each("pre_quant_scale", [&](const std::string& layer) {
    if (!model.scale_inputs(layer + "weight", model.take(layer + "pre_quant_scale")))
      fail(ErrorKind::corrupt, "its weight is missing");
  });
  drop_activation_scales(model);
}

// llama.cpp multiplies NVFP4 blocks by a second scale, which is one number for each expert.
void dequantize_gguf_scales(Model& model) {
  model.for_each(".scale", [&](const std::string& layer) {
    const std::string weight = layer + ".weight";
    if (model.find(weight) == nullptr || !has_second_scale(*model.find(weight))) return;
    model.put(weight, weight, scaled_by_shape(model.take(weight), model.take(layer + ".scale")));
    model.take_if_there(layer + ".input_scale");
  });
}

// The blocks are [experts, outputs, groups, 16 bytes], and the model has [experts, inputs,
// outputs].
void dequantize_mxfp4(Model& model, const Settings& settings) {
  expect_known(settings, "quant_method modules_to_not_convert dequantize");
  model.for_each("_blocks", [&](const std::string& weight) {
    const LazyTensor blocks = model.take(weight + "_blocks");
    Dims shape(Extents(with_rank(blocks, 3).shape).first(blocks.shape.size() - 1));
    shape.back() *= blocks.shape.back();
    const LazyTensor values = float4_values(reshape(blocks, shape));
    model.put(weight + "_blocks", weight,
              transpose(apply_scales(
                            {values, as_floats(model.take(weight + "_scales")), 1, kExponentGroup}),
                        -2, -1));
  });
  model.expect_none("_scales", "_blocks");
}

}  // namespace statedict::detail::quantized
