// The schemes whose codes are small floats: fp8, NVIDIA's ModelOpt, and gpt-oss's MXFP4.
#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/quantized/model.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::quantized {
namespace {

// Older libraries have no dtype for a bare exponent.
LazyTensor as_floats(const LazyTensor& scales) {
  return scales.dtype == DType::uint8 ? look_up(scales, byte_table(DType::float8_e8m0fnu)) : scales;
}

void drop_activation_scales(Model& model) {
  for (const char* suffix : {".input_scale", ".input_scale_ub", "activation_scale", ".k_scale",
                             ".v_scale", ".kv_scale"}) {
    model.drop(suffix);
  }
}

}  // namespace

// `X_scale_inv` multiplies, despite its name.
void dequantize_fp8(Model& model, const Settings& settings) {
  const Dims block = settings.integers("weight_block_size");
  if (!block.empty() && block.size() != 2) fail_setting("weight_block_size", shape_text(block));
  drop_activation_scales(model);
  for (const std::string suffix : {"_scale_inv", "_scale"}) {
    model.for_each(suffix, [&](const std::string& weight) {
      // A model may have a parameter of its own that ends so, such as logit_scale.
      if (suffix == "_scale" && !weight.ends_with("weight") && model.find(weight) == nullptr)
        return;
      const LazyTensor codes = model.take(weight);
      const LazyTensor scales = as_floats(model.take(weight + suffix));
      model.put(weight, weight,
                block.empty() || scales.shape.empty()
                    ? scaled_by_tensor_or_row(codes, scales)
                    : apply_scales({codes, scales, block[0], block[1]}));
    });
  }
}

void dequantize_modelopt(Model& model, const Settings& settings) {
  const Settings own = settings["quantization"].is_set() ? settings["quantization"] : settings;
  const std::string algorithm = own.word("quant_algo", "not given");
  if (algorithm != "nvfp4" && algorithm != "fp8") fail_setting("quant_algo", algorithm);
  model.for_each("_scale_2", [&](const std::string& weight) {
    const LazyTensor scales = with_number(model.take(weight + "_scale"), Operation::multiply,
                                          model.take(weight + "_scale_2"));
    model.put(weight, weight,
              apply_scales({look_up(all_codes(model.take(weight), 4), float4_table()), scales, 1,
                            own.integer("group_size", 16)}));
  });
  if (algorithm == "nvfp4") model.expect_none("weight_scale", "weight_scale_2");
  dequantize_fp8(model, Settings());
}

// The blocks are [experts, outputs, groups, 16 bytes], and the model has [experts, inputs,
// outputs].
void dequantize_mxfp4(Model& model, const Settings& /*settings*/) {
  constexpr std::int64_t kGroup = 32;
  model.for_each("_blocks", [&](const std::string& weight) {
    const LazyTensor blocks = model.take(weight + "_blocks");
    Dims shape(Extents(with_rank(blocks, 3).shape).first(blocks.shape.size() - 1));
    shape.back() *= blocks.shape.back();
    const LazyTensor values = look_up(all_codes(reshape(blocks, shape), 4), float4_table());
    model.put(
        weight + "_blocks", weight,
        transpose(apply_scales({values, as_floats(model.take(weight + "_scales")), 1, kGroup}), -2,
                  -1));
  });
  model.expect_none("_scales", "_blocks");
}

}  // namespace statedict::detail::quantized
