// torchao in safetensors. The header describes each weight, whose parts are `LAYER._weight_PART`.
#include <map>

#include "base/fail.hpp"
#include "formats/json_tree.hpp"
#include "hf/quantized/model.hpp"
#include "ops/scaled.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::quantized {
namespace {

LazyTensor torchao_weight(Model& model, const std::string& stem, const Settings& described) {
  const std::string type = described.text("_type", "not given");
  if (!is_among_words(type, "Float8Tensor Int8Tensor IntxUnpackedToInt8Tensor"))
    fail_setting("torchao type", type);
  const Settings data = described["_data"];
  expect_known(data,
               "block_size dtype target_dtype act_quant_kwargs activation_quantization mm_config "
               "kernel_preference hp_value_lb hp_value_ub reduce_range");
  ScaledParts parts{model.take(stem + "qdata"), model.take(stem + "scale")};
  parts.zeros = model.take_if_there(stem + "zero_point");
  const Dims block = data.integers("block_size");
  if (block.size() != 2 || parts.codes.shape.size() != 2 || parts.scales.numel() == 1)
    return apply_broadcast_scales(parts.codes, parts.scales, parts.zeros);
  parts.block_rows = block[0];
  parts.block_columns = block[1];
  if (parts.scales.shape.size() == 1) parts.scales = reshape(parts.scales, {-1, 1});
  if (parts.zeros) parts.zeros = reshape(*parts.zeros, parts.scales.shape);
  return apply_scales(parts);
}

}  // namespace

void dequantize_torchao(Model& model, const Settings& settings) {
  expect_known(settings,
               "quant_method quant_type quant_type_kwargs modules_to_not_convert "
               "include_input_output_embeddings untie_embedding_weights");
  auto& metadata = model.tree().metadata;
  const std::map<std::string, std::string> header(metadata.begin(), metadata.end());
  bool has_any = false;
  model.for_each("_qdata", [&](const std::string& stem) {
    const std::size_t own = stem.rfind('.') + 1;
    const std::string weight = std::string(stem).erase(own, 1);
    if (!header.contains(weight))
      fail(ErrorKind::corrupt, "the file's header does not describe it");
    Tree scratch;
    model.put(
        stem + "_qdata", weight,
        torchao_weight(model, stem + '_', Settings(parse_json_tree(header.at(weight), scratch))));
    for (const char* part : {"_act_quant_scale", "_act_quant_zero_point"})
      model.take_if_there(stem + part);
    has_any = true;
  });
  // transformers would look for the parts that the header describes.
  std::erase_if(metadata, [&](const auto& pair) {
    return has_any && (pair.first == "tensor_names" || pair.second.starts_with(R"({"_type")"));
  });
}

}  // namespace statedict::detail::quantized
