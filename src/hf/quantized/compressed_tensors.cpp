// compressed-tensors, which llm-compressor writes for vLLM.
#include <re2/re2.h>
#include <re2/set.h>

#include <set>
#include <unordered_map>

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/quantized/model.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::quantized {
namespace {

// Finds the group that a layer belongs to. A config may name every layer, so names are looked up.
class ConfigGroups {
 public:
  explicit ConfigGroups(const Settings& settings) {
    for (const Settings& group : settings["config_groups"].elements()) {
      expect_known(group, "targets weights input_activations output_activations format");
      expect_known(group["weights"],
                   "num_bits type symmetric group_size strategy block_structure dynamic actorder "
                   "observer observer_kwargs scale_dtype zp_dtype");
      if (group["weights"].is_set()) groups_.push_back(group);
    }
    for (std::size_t i = 0; groups_.size() > 1 && i < groups_.size(); ++i) {
      for (const Settings& target : groups_[i]["targets"].elements()) {
        if (target.is_set() && target.value()->is<String>()) add(std::string(target.as_text()), i);
      }
    }
    if (!patterns_.Compile()) fail_setting("targets", "too large");
  }

  // The settings of the layer's weights. A name counts before a pattern, and that before a class,
  // which may mean any layer, since files do not tell classes.
  [[nodiscard]] Settings scheme_of(const std::string& layer) const {
    if (groups_.size() == 1) return groups_[0]["weights"];
    const auto named = by_name_.find(layer);
    std::set<std::size_t> found = named != by_name_.end() ? named->second : std::set<std::size_t>();
    if (std::vector<int> matches; found.empty() && patterns_.Match(layer, &matches)) {
      for (const int match : matches) found.insert(by_pattern_[match]);
    }
    const std::set<std::size_t>& best = found.empty() ? by_class_ : found;
    if (best.size() != 1)
      fail(ErrorKind::unsupported, "which of the config_groups is its own cannot be told");
    return groups_[*best.begin()]["weights"];
  }

 private:
  void add(const std::string& target, std::size_t group) {
    if (target.starts_with("re:")) {
      if (patterns_.Add(target.substr(3), nullptr) < 0) fail_setting("target", target);
      by_pattern_.push_back(group);
      return;
    }
    by_name_[target].insert(group);
    if (target.find('.') == std::string::npos && lower_case(target) != target)
      by_class_.insert(group);
  }

  static RE2::Options set_options() {
    constexpr std::int64_t kMostBytes = std::int64_t{1} << 30;
    RE2::Options options(RE2::Quiet);
    options.set_max_mem(kMostBytes);
    return options;
  }

  std::vector<Settings> groups_;
  std::unordered_map<std::string, std::set<std::size_t>> by_name_;
  RE2::Set patterns_{set_options(), RE2::ANCHOR_START};
  std::vector<std::size_t> by_pattern_;
  std::set<std::size_t> by_class_;
};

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
  expect_known(
      settings,
      "quant_method config_groups format quantization_status kv_cache_scheme ignore version "
      "global_compression_ratio sparsity_config run_compressed dequantize use_optimized_inference");
  for (const char* suffix :
       {".input_scale", ".input_zero_point", ".input_global_scale", ".output_scale",
        ".output_zero_point", ".q_scale", ".k_scale", ".v_scale"}) {
    model.drop(suffix);
  }
  const ConfigGroups groups(settings);
  const auto scheme = [&](const std::string& stem) {
    return groups.scheme_of(stem.substr(0, stem.rfind('.')));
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
