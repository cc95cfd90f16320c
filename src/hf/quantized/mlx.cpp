// MLX. The shapes leave the bits and the group's size open, so both come from the settings.
#include <unordered_map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/quantized/model.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tree/repr.hpp"

namespace statedict::detail::quantized {

void dequantize_mlx(Model& model, const Settings& settings) {
  std::unordered_map<std::string, Settings> layers;
  for (const Child& child : children(*settings.value())) {
    const Settings own(child.value);
    if (own["bits"].is_set()) {
      expect_known(own, "bits group_size mode global_scale");
      layers.emplace(child.segment, own);
    } else if (own.is_true() && !own.value()->is<bool>() &&  // A bool says whether a layer is.
               !is_among_words(child.segment, "bits group_size mode quant_method")) {
      fail_setting(printable(child.segment), repr(*child.value, 60));
    }
  }
  // A config may name every layer, so the model's own settings are looked up once.
  Tree scratch;
  Dict shared_settings;
  for (const char* key : {"bits", "group_size", "mode"}) {
    if (settings[key].is_set())
      shared_settings.items.emplace_back(scratch.add(std::string(key)), settings[key].value());
  }
  const Settings usual(scratch.add(std::move(shared_settings)));
  model.for_each(".scales", [&](const std::string& layer) {
    const std::string weight = layer + ".weight";
    // A layer's own settings replace the model's, mode and all.
    const Settings own = layers.contains(layer) ? layers.at(layer) : usual;
    const std::string mode = own.word("mode", "affine");
    const LazyTensor words = model.take(weight);
    if (words.dtype != DType::uint32) fail(ErrorKind::mismatch, "its weight is not packed");
    ScaledParts parts{all_codes(words, own.integer("bits")), model.take(layer + ".scales"), 1,
                      own.integer("group_size", usual.integer("group_size"))};
    if (mode == "affine") {
      parts.biases = model.take(layer + ".biases");
    } else if (mode == "mxfp4" || mode == "nvfp4" || mode == "mxfp8") {
      if (own.integer("bits") != mode.back() - '0' || parts.scales.dtype != DType::uint8) {
        fail(ErrorKind::mismatch, "its bits or scales are not those of {}", mode);
      }
      parts.codes =
          look_up(parts.codes, mode == "mxfp8" ? byte_table(DType::float8_e4m3fn) : float4_table());
      parts.scales = look_up(
          parts.scales, byte_table(mode == "nvfp4" ? DType::float8_e4m3fn : DType::float8_e8m0fnu));
    } else {
      fail_setting("mode", mode);
    }
    if (const std::optional<LazyTensor> global = model.take_if_there(layer + ".global_scale")) {
      constexpr float kLargestValue = 448 * 6;  // Of a scale, times that of a code.
      if (mode != "nvfp4") fail_setting("mode with a global_scale", mode);
      parts.scales = scaled_by_shape(
          parts.scales, with_number(*global, Operation::divide, float_tensor({kLargestValue})));
    }
    model.put(weight, weight, apply_scales(parts));
  });
  model.expect_none(".biases", ".scales");
}

}  // namespace statedict::detail::quantized
