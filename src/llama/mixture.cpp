#include "llama/mixture.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/metadata.hpp"
#include "llama/importance.hpp"
#include "llama/models.hpp"
#include "llama/vocabulary_keys.hpp"
#include "steps/catalog.hpp"
#include "steps/metadata.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

struct Mixture {
  std::string_view name;
  std::string_view usual;  // A block type or a dtype.
  std::int64_t file_type;
};

// A name such as Q4_K stands for the first row that has it as its usual type.
constexpr auto kMixtures = std::to_array<Mixture>({
    {"F32", "float32", 0},
    {"F16", "float16", 1},
    {"BF16", "bfloat16", 32},
    {"Q8_0", "Q8_0", 7},
    {"Q6_K", "Q6_K", 18},
    {"Q5_K_M", "Q5_K", 17},
    {"Q5_K_S", "Q5_K", 16},
    {"Q5_1", "Q5_1", 9},
    {"Q5_0", "Q5_0", 8},
    {"Q4_K_M", "Q4_K", 15},
    {"Q4_K_S", "Q4_K", 14},
    {"Q4_1", "Q4_1", 3},
    {"Q4_0", "Q4_0", 2},
    {"Q3_K_M", "Q3_K", 12},
    {"Q3_K_L", "Q3_K", 13},
    {"Q3_K_S", "Q3_K", 11},
    {"Q2_K", "Q2_K", 10},
});

const Mixture& mixture_named(const std::string& name) {
  std::vector<std::string> names;
  for (const Mixture& one : kMixtures) {
    if (lower_case(name) == lower_case(one.name) || lower_case(name) == lower_case(one.usual))
      return one;
    names.emplace_back(one.name);
  }
  fail(ErrorKind::invalid_argument, "outtype (--outtype) cannot be {}; use one of {}",
       printable(name), list_text(names, names.size()));
}

std::int64_t layer_in(std::string_view name) {
  if (!name.starts_with("blk.")) return 0;
  constexpr std::uint64_t kMost = 1 << 20;
  return static_cast<std::int64_t>(
      std::min(parse_index(name.substr(4, name.find('.', 4) - 4)).value_or(0), kMost));
}

class TypeChooser {
 public:
  TypeChooser(const Mixture& mixture, const Draft& draft, bool has_importance)
      : mixture_(mixture), has_importance_(has_importance) {
    for (const Item& item : draft.items) {
      if (!item.selected || !item.tensor) continue;
      has_output_ = has_output_ || item.name == kOutputName;
      layers_ = std::max(layers_, layer_in(item.name) + 1);
      if (has_values(item.name)) value_layers_.push_back(layer_in(item.name));
    }
    std::ranges::sort(value_layers_);
    if (!draft.tree().typed_metadata) return;
    const std::span<const TypedItem> keys = draft.tree().typed_metadata->items;
    const std::string architecture = text_at(keys, "general.architecture");
    const auto count = [&](const char* name, std::int64_t fallback) {
      const TypedItem* const item = gguf::find(keys, architecture + '.' + name);
      if (item == nullptr) return fallback;
      Tree scratch;
      const Settings value(gguf::decode(*item, scratch), item->key);
      return (value.elements().empty() ? value : value.elements()[0]).as_integer();
    };
    const std::int64_t heads = count("attention.head_count", 1);
    shared_heads_ = heads / std::max<std::int64_t>(count("attention.head_count_kv", heads), 1);
    has_eight_experts_ = count("expert_count", 0) == 8;
    is_70b_ = layers_ == 80 &&
              (architecture == "qwen2" || (architecture == "llama" && shared_heads_ > 1));
  }

  // Null for float16, which any width allows.
  [[nodiscard]] const BlockType* choose(const Item& item) const {
    constexpr auto kNarrower = std::to_array<std::pair<std::string_view, std::string_view>>(
        {{"Q2_K", "Q4_0"}, {"Q3_K", "Q4_0"}, {"Q4_K", "Q5_0"}, {"Q5_K", "Q5_1"}, {"Q6_K", "Q8_0"}});
    const std::int64_t width = item.tensor->shape.back();
    const BlockType* type = find_block_type(wanted(item.name, width));
    for (const auto& [wide, narrow] : kNarrower) {
      if (type->name == wide && width % type->values != 0) type = find_block_type(narrow);
    }
    return width % type->values == 0 ? type : nullptr;
  }

 private:
  static bool has(std::string_view name, std::string_view part) {
    return name.find(part) != std::string_view::npos;
  }
  static bool has_values(std::string_view name) {
    return has(name, "attn_v.weight") || has(name, "attn_qkv.weight") ||
           has(name, "attn_kv_b.weight");
  }
  // The first and the last eighth, and every third between them.
  static bool is_delicate(std::int64_t i, std::int64_t count) {
    return i < count / 8 || i >= 7 * count / 8 || (i - count / 8) % 3 == 2;
  }
  [[nodiscard]] bool is(std::string_view names) const {
    return is_among_words(mixture_.name, names);
  }

  [[nodiscard]] std::string_view for_values(std::int64_t layer) const {
    const std::int64_t i = std::ranges::lower_bound(value_layers_, layer) - value_layers_.begin();
    std::string_view type = mixture_.usual;
    if (is("Q2_K")) type = shared_heads_ >= 4 ? "Q4_K" : "Q3_K";
    if (is("Q3_K_M")) type = i < 2 ? "Q5_K" : "Q4_K";
    if (is("Q3_K_L") || (is("Q4_K_S") && i < 4)) type = "Q5_K";
    if (is("Q4_K_M Q5_K_M") && is_delicate(i, std::ssize(value_layers_))) type = "Q6_K";
    if (is_70b_ && (type == "Q3_K" || type == "Q4_K")) type = "Q5_K";
    return has_eight_experts_ ? "Q8_0" : type;
  }

  [[nodiscard]] std::string_view for_down(std::int64_t layer) const {
    if (is("Q2_K")) return "Q3_K";
    if (is("Q3_K_M")) return layer < layers_ / 16 ? "Q5_K" : "Q4_K";
    if (is("Q3_K_L") || (is("Q4_K_S") && layer < layers_ / 8)) return "Q5_K";
    if (is("Q4_K_M Q5_K_M") && is_delicate(layer, layers_)) return "Q6_K";
    if (is("Q4_0 Q5_0") && has_importance_ && layer < layers_ / 8)
      return is("Q4_0") ? "Q4_1" : "Q5_1";
    return mixture_.usual;
  }

  [[nodiscard]] std::string_view wanted(std::string_view name, std::int64_t width) const {
    if (name == kOutputName || (!has_output_ && name.ends_with(kEmbeddingName)))
      return is("Q8_0") || width % find_block_type(mixture_.usual)->values != 0 ? "Q8_0" : "Q6_K";
    if (has_values(name)) return for_values(layer_in(name));
    if (has(name, "ffn_down")) return for_down(layer_in(name));
    if (has(name, "attn_k.weight") && has_eight_experts_) return "Q8_0";
    if (!has(name, "attn_output.weight")) return mixture_.usual;
    if (has_eight_experts_) return is("Q2_K Q3_K_S Q3_K_M Q4_K_S Q4_K_M") ? "Q5_K" : mixture_.usual;
    return is("Q2_K") ? "Q3_K" : is("Q3_K_M") ? "Q4_K" : is("Q3_K_L") ? "Q5_K" : mixture_.usual;
  }

  const Mixture& mixture_;
  bool has_importance_;
  bool has_output_ = false;
  bool has_eight_experts_ = false;
  bool is_70b_ = false;
  std::int64_t layers_ = 1;
  std::int64_t shared_heads_ = 1;
  std::vector<std::int64_t> value_layers_;
};

// Gives the number of tensors that the matrix has weighed.
std::int64_t mix(Draft& draft, const Mixture& mixture, const ImportanceMatrix* matrix,
                 const Strings& spared) {
  const TypeChooser chooser(mixture, draft, matrix != nullptr);
  const std::vector<Pattern> patterns(spared.begin(), spared.end());
  const std::optional<DType> dtype = parse_dtype(mixture.usual);
  std::int64_t weighted = 0;
  for (Item& item : draft.items) {
    const auto matches = [&](const Pattern& pattern) { return pattern.matches(item.name); };
    if (!item.selected || !item.tensor || !is_floating(item.tensor->dtype) ||
        is_float32_in_ggml(item) || block_form(*item.tensor).was_asked_for ||
        std::ranges::any_of(patterns, matches) ||
        (!dtype &&
         (!item.name.ends_with("weight") || item.name.starts_with("per_layer_model_proj"))))
      continue;
    const BlockType* const type = dtype ? nullptr : chooser.choose(item);
    if (type != nullptr && type == block_form(*item.tensor).type && blocks_of(*item.tensor))
      continue;
    const LazyTensor values = without_blocks(*item.tensor);
    Importance importance = matrix != nullptr ? matrix->of(item.name, values) : nullptr;
    if (importance) ++weighted;
    item.tensor =
        shared(type != nullptr ? quantize_blocks(*type, shared(values), std::move(importance))
                               : cast(values, dtype.value_or(DType::float16)));
    item.transformed = true;
  }
  if (matrix != nullptr && weighted == 0)
    fail(ErrorKind::mismatch, "the imatrix has none of the tensors that are to be quantized");
  return weighted;
}

}  // namespace

Transform mixing(const SaveOptions& options) {
  if (options.format != Format::gguf)
    fail(ErrorKind::invalid_argument,
         "outtype (--outtype) and imatrix (--imatrix) are for a .gguf file");
  if (options.precision)
    fail(ErrorKind::invalid_argument, "give outtype (--outtype) or precision (--dtype), not both");
  const Mixture& mixture = mixture_named(options.outtype.empty() ? "F32" : options.outtype);
  if (!options.imatrix.empty() && !mixture.name.starts_with('Q'))
    fail(ErrorKind::invalid_argument,
         "imatrix (--imatrix) needs an outtype (--outtype) such as Q4_K_M");
  const auto matrix =
      options.imatrix.empty() ? nullptr : std::make_shared<ImportanceMatrix>(options.imatrix);
  const auto run = [&mixture, matrix, spared = options.keep_precision](Draft& draft,
                                                                       const RuleContext& context) {
    if (draft.has_codes) Rule::of(transform::dequantize()).rewrite(draft, context);
    const std::int64_t weighted = mix(draft, mixture, matrix.get(), spared);
    const auto set = [&](std::string_view key, std::int64_t number) {
      Rule::of(transform::set_metadata(std::string(key) + ":u32", std::to_string(number)))
          .rewrite(draft, context);
    };
    if (is_llama_cpp_model(draft.tree())) set("general.file_type", mixture.file_type);
    if (weighted > 0) set(kImportanceKey, weighted);
  };
  return Rule::rewriting("outtype", options.outtype, run);
}

}  // namespace statedict::detail
