// bitsandbytes. Each weight carries its own settings, so it needs no config.
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "hf/quantized/model.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::quantized {
namespace {

// Blocks run over the flattened tensor, so it is one row here.
LazyTensor by_blocks(const LazyTensor& codes, const LazyTensor& table, std::int64_t levels,
                     const LazyTensor& maxima, std::int64_t block) {
  if (table.numel() != levels || codes.dtype != DType::uint8) {
    fail(ErrorKind::mismatch, "its map has {} values for codes of {}", table.numel(),
         to_string(codes.dtype));
  }
  return apply_scales({reshape(look_up(codes, table), {1, codes.numel()}),
                       reshape(maxima, {1, maxima.numel()}), 1, block});
}

void four_bits(Model& model, const std::string& weight, const std::string& state_name) {
  const Tensor json = model.read(state_name, DType::uint8);
  Tree scratch;
  const Settings state(
      parse_json_tree({static_cast<const char*>(json.data()), json.nbytes()}, scratch));
  expect_known(state,
               "quant_type blocksize dtype shape nested_blocksize nested_dtype nested_offset");
  LazyTensor maxima = model.take(weight + ".absmax");
  if (const Settings offset = state["nested_offset"]; offset.is_set()) {
    const TensorPtr number = as_tensor(*offset.value());
    if (!number) fail_setting("nested_offset", "no number");
    maxima = with_number(
        by_blocks(maxima, model.take(weight + ".nested_quant_map"), 256,
                  model.take(weight + ".nested_absmax"), state.integer("nested_blocksize")),
        Operation::add, *number);
  }
  const Dims shape = state.integers("shape");
  const LazyTensor codes =
      unpack_codes(reshape(model.take(weight), {-1}), 4, checked_numel(shape).value_or(-1), true);
  model.put_linear(weight, weight,
                   reshape(by_blocks(codes, model.take(weight + ".quant_map"), 16, maxima,
                                     state.integer("blocksize")),
                           shape));
}

// The scales are a tensor of the layer, or an attribute of its weight.
void eight_bits(Model& model, const std::string& owner) {
  constexpr std::string_view kWeight = "weight.";
  const bool is_attribute = owner.ends_with(kWeight) && model.find(owner + "weight") == nullptr;
  const std::string layer = owner.substr(0, owner.size() - (is_attribute ? kWeight.size() : 0));
  if (model.find(layer + "weight_format") != nullptr &&
      model.read(layer + "weight_format", DType::int64).to_vector<int>() != std::vector{0}) {
    fail_setting("weight_format", "a GPU's own order");
  }
  const LazyTensor codes = model.take(layer + "weight");
  if (codes.dtype != DType::int8)
    fail(ErrorKind::mismatch, "its weight is {}, not int8", to_string(codes.dtype));
  const LazyTensor scales =
      with_number(model.take(owner + "SCB"), Operation::divide, float_tensor({127}));
  model.take_if_there(owner + "CB");  // A second name for the codes.
  model.put_linear(layer + "weight", layer + "weight", scaled_by_shape(codes, scales));
}

}  // namespace

void dequantize_bitsandbytes(Model& model, const Settings& settings) {
  expect_known(
      settings,
      "quant_method load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit llm_int8_threshold "
      "llm_int8_skip_modules llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight "
      "bnb_4bit_compute_dtype bnb_4bit_quant_type bnb_4bit_use_double_quant "
      "bnb_4bit_quant_storage");
  for (const std::string state :
       {".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4"}) {
    model.for_each(state,
                   [&](const std::string& weight) { four_bits(model, weight, weight + state); });
  }
  model.for_each("SCB", [&](const std::string& layer) { eight_bits(model, layer); });
  for (const char* part : {".absmax", ".quant_map", ".nested_absmax"})
    model.expect_none(part, ".quant_state");
}

}  // namespace statedict::detail::quantized
