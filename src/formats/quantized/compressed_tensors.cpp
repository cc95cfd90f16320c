// compressed-tensors, which llm-compressor writes for vLLM.
#include <re2/re2.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/quantized/model.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::quantized {
namespace {

// How surely a target means a layer. A class's name may mean any, since files do not tell classes.
enum class Aim { misses, by_class, by_pattern, by_name };

Aim aim_of(const Settings& target, const std::string& layer) {
  const auto* text = target.is_set() ? target.value()->get<std::string>() : nullptr;
  if (text == nullptr) return Aim::misses;
  if (*text == layer) return Aim::by_name;
  if (!text->starts_with("re:")) {
    return text->find('.') == std::string::npos && lower_case(*text) != *text ? Aim::by_class
                                                                              : Aim::misses;
  }
  const RE2 pattern(text->substr(3), RE2::Quiet);
  if (!pattern.ok()) fail_setting("target", *text);
  return pattern.Match(layer, 0, layer.size(), RE2::ANCHOR_START, nullptr, 0) ? Aim::by_pattern
                                                                              : Aim::misses;
}

// The settings of the layer's weights.
Settings scheme_of(const Settings& settings, const std::string& layer) {
  std::vector<Settings> groups = settings["config_groups"].elements();
  std::erase_if(groups, [](const Settings& group) { return !group["weights"].is_set(); });
  if (groups.size() == 1) return groups[0]["weights"];
  std::vector<Settings> best;
  Aim best_aim = Aim::by_class;
  for (const Settings& group : groups) {
    Aim aim = Aim::misses;
    for (const Settings& target : group["targets"].elements())
      aim = std::max(aim, aim_of(target, layer));
    if (aim > best_aim) best.clear();
    best_aim = std::max(best_aim, aim);
    if (aim == best_aim) best.push_back(group["weights"]);
  }
  if (best.size() != 1)
    fail(ErrorKind::unsupported, "which of the config_groups is its own cannot be told");
  return best[0];
}

// Signed codes are packed with half their range added.
struct Codes {
  LazyTensor values;
  float bias = 0;
};

Codes packed_codes(Model& model, const std::string& weight, const Settings& scheme) {
  const LazyTensor words = model.take(weight + "_packed");
  const std::int64_t bits = scheme.integer("num_bits");
  if (bits < 1 || bits > 8 || (scheme.word("type") == "float" && bits != 4))
    fail_setting("num_bits", std::to_string(bits));
  if (scheme.word("type") == "float") {
    model.take_if_there(weight + "_shape");
    return {look_up(all_codes(words, 4), float4_table())};
  }
  const Shape shape = model.read(weight + "_shape", DType::int64).to_vector<std::int64_t>();
  if (shape.empty()) fail(ErrorKind::mismatch, "its weight_shape is empty");
  return {reshape(unpack_codes(words, static_cast<int>(bits), shape.back()), shape),
          static_cast<float>(1 << (bits - 1))};
}

LazyTensor scales_of(Model& model, const std::string& weight, const Settings& scheme) {
  LazyTensor scales = model.take(weight + "_scale");
  if (scales.dtype == DType::uint8) scales = look_up(scales, byte_table(DType::float8_e8m0fnu));
  if (scheme.word("strategy") != "tensor_group") return scales;
  return with_number(scales, Operation::divide, model.take(weight + "_global_scale"));
}

void set_zeros(ScaledParts& parts, const std::optional<LazyTensor>& zeros, const Settings& scheme) {
  if (!zeros || zeros->dtype != DType::int32 || parts.zero == 0) {
    parts.zeros = zeros;
    return;
  }
  // They are packed like the codes, bias and all, but down the rows.
  const std::int64_t rows = with_rank(parts.scales, 2).shape[parts.scales.shape.size() - 2];
  const auto bits = static_cast<int>(scheme.integer("num_bits"));
  parts.zeros = transpose(unpack_codes(transpose(*zeros, -2, -1), bits, rows), -2, -1);
  parts.zero = 0;
}

LazyTensor weight_of(Model& model, const std::string& weight, const Codes& codes,
                     const Settings& scheme) {
  const Dims& shape = with_rank(codes.values, 2).shape;
  ScaledParts parts{
      .codes = codes.values, .scales = scales_of(model, weight, scheme), .zero = codes.bias};
  const std::string zeros = weight + "_zero_point";
  set_zeros(parts, scheme.flag("symmetric", true) ? model.take_if_there(zeros) : model.take(zeros),
            scheme);
  parts.groups = model.take_if_there(weight + "_g_idx");
  const std::string strategy = scheme.word("strategy", "not given");
  parts.block_columns = std::max<std::int64_t>(shape.back(), 1);
  if (strategy == "group" || strategy == "tensor_group") {
    parts.block_columns = scheme.integer("group_size");
  } else if (const Dims block = strategy == "block" ? scheme.integers("block_structure") : Dims();
             block.size() == 2) {
    parts.block_rows = block[0];
    parts.block_columns = block[1];
  } else if (strategy == "tensor") {
    parts.codes = reshape(parts.codes, {1, parts.codes.numel()});
    parts.block_columns = std::max<std::int64_t>(parts.codes.numel(), 1);
    parts.scales = reshape(parts.scales, {1, 1});
    if (parts.zeros) parts.zeros = reshape(*parts.zeros, {1, 1});
  } else if (strategy != "channel") {
    fail_setting("strategy", strategy);
  }
  return reshape(apply_scales(parts), shape);
}

}  // namespace

void dequantize_compressed_tensors(Model& model, const Settings& settings) {
  const std::string sparsity = settings["sparsity_config"].word("format", "dense");
  if (sparsity != "dense") fail_setting("sparse format", sparsity);
  if (settings.word("format").starts_with("marlin"))
    fail_setting("format", settings.word("format"));
  if (!settings["transform_config"].elements().empty()) {
    fail(ErrorKind::unsupported,
         "its weights are rotated by a transform_config, which statedict cannot undo");
  }
  for (const char* suffix :
       {".input_scale", ".input_zero_point", ".input_global_scale", ".output_scale",
        ".output_zero_point", ".q_scale", ".k_scale", ".v_scale"}) {
    model.drop(suffix);
  }
  const auto scheme = [&](const std::string& stem) {
    return scheme_of(settings, stem.substr(0, stem.rfind('.')));
  };
  model.for_each("weight_packed", [&](const std::string& stem) {
    const std::string weight = stem + "weight";
    model.put(weight + "_packed", weight,
              weight_of(model, weight, packed_codes(model, weight, scheme(stem)), scheme(stem)));
  });
  model.for_each("weight_scale", [&](const std::string& stem) {
    const std::string weight = stem + "weight";
    const LazyTensor stored = model.take(weight);
    const LazyTensor values = weight_of(model, weight, {stored}, scheme(stem));
    // A model that was calibrated but saved uncompressed has its weights as they were.
    model.put(weight, weight,
              is_floating(stored.dtype) && element_size(stored.dtype) > 1 ? stored : values);
  });
}

}  // namespace statedict::detail::quantized
