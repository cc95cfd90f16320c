#include "formats/gguf/typing.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/metadata.hpp"
#include "formats/gguf/types.hpp"
#include "formats/json_tree.hpp"
#include "io/bytes.hpp"
#include "tensor/dtype.hpp"
#include "transfer/kernels.hpp"
#include "transfer/read.hpp"
#include "tree/repr.hpp"

namespace statedict::detail::gguf {
namespace {

// By GGUF's numbers.
constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "str", "", "u64", "i64", "f64"});

struct KeyType {
  enum class Form { one, list, either };

  std::uint32_t element;
  Form form;
};

// The types of the standard keys, by how they end. The first row that fits counts. "?" marks a key
// that may have a value for each layer.
constexpr auto kStandardKeys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"u32?", ".head_count .head_count_kv .feed_forward_length .sliding_window_pattern"},
    {"str[]",
     "general.tags general.languages general.datasets .chat_templates .ggml.tokens .ggml.merges "
     ".ggml.added_tokens .output_labels"},
    {"f32[]",
     ".ggml.scores .image_mean .image_std .activation_sparsity_scale .swiglu_clamp_exp "
     ".swiglu_clamp_shexp"},
    {"i32[]", ".ggml.token_type .dimension_sections .wa_layer_indexes"},
    {"u8[]", ".precompiled_charsmap"},
    {"u16", "split.no split.count"},
    {"i32", ".sampling.top_k .sampling.mirostat .penalty_last_n"},
    {"bool",
     ".causal .finetuned .expert_weights_norm .dt_b_c_rms .swin_norm .use_parallel_residual "
     "_encoder .use_gelu "
     ".use_silu .shift_logits _bos_token _eos_token _sep_token .add_space_prefix "
     ".remove_extra_whitespaces"},
    {"u32",
     "_count .count _length _length_mla _length_swa _length_out _count_swa _per_layer_input "
     "_token_id _lora_rank _size _dim "
     "_n_layers _layers .alignment .file_type .quantization_version .sliding_window .pooling_type "
     ".scale_factor "
     ".expert_gating_func .experts_per_group .full_attention_interval .interleave_moe_layer_step "
     ".conv_kernel "
     ".time_step_rank .l_cache .group_norm_groups .indexer.top_k .num_mel_bins .n_wa_pattern "
     ".stack_factor "
     ".active_idx .num_inputs _pixels _tiles .downsample_rate .max_pos_emb"},
    {"f32",
     "_epsilon _scale .scale _softcapping .freq_base .freq_base_swa .scale_linear .factor _factor "
     ".scaling.alpha "
     ".yarn_beta_fast .yarn_beta_slow .yarn_log_multiplier .clamp_kqv .max_alibi_bias "
     ".sampling.temp .top_p .min_p "
     ".mirostat_eta .mirostat_tau .penalty_repeat .xtc_probability .xtc_threshold"},
    {"str",
     "general.name general.architecture general.version general.author general.description "
     ".chat_template "
     ".scaling.type .ggml.model .ggml.pre"},
});

std::optional<KeyType> type_named(std::string_view name) {
  const KeyType::Form form = name.ends_with("[]")  ? KeyType::Form::list
                             : name.ends_with('?') ? KeyType::Form::either
                                                   : KeyType::Form::one;
  name = name.substr(0, name.find_first_of("[?"));
  const auto* const found = std::ranges::find(kTypeNames, name == "string" ? "str" : name);
  if (name.empty() || found == kTypeNames.end()) return std::nullopt;
  return KeyType{static_cast<std::uint32_t>(found - kTypeNames.begin()), form};
}

std::optional<KeyType> standard_type(std::string_view key) {
  if (key.find('.') == std::string_view::npos) return std::nullopt;
  for (auto [type, ends] : kStandardKeys) {
    for (std::size_t length = 0; !ends.empty();
         ends.remove_prefix(std::min(length + 1, ends.size()))) {
      length = std::min(ends.find(' '), ends.size());
      if (key.ends_with(ends.substr(0, length))) return type_named(type);
    }
  }
  return std::nullopt;
}

// False if the value does not suit the type.
bool append_value(std::string& out, const Value& value, std::uint32_t type) {
  if (type == kString && value.is<String>()) {
    append_string(out, *value.get<String>());
    return true;
  }
  const std::optional<DType> dtype = number_type(type);
  if (!dtype || !is_number(value)) return false;
  const TensorPtr number = as_tensor(value);
  std::string bytes(element_size(*dtype), '\0');
  const Losses losses = convert(read_tensor({}, number, number->dtype).data(), number->dtype,
                                bytes.data(), *dtype, 1);
  out += bytes;
  return losses == Losses{};
}

bool encode(TypedItem& item, const Value& value, KeyType type) {
  const auto* list = value.get<Sequence>();
  if (type.form == (list != nullptr ? KeyType::Form::one : KeyType::Form::list)) return false;
  item.type = list != nullptr ? kArray : type.element;
  item.bytes.clear();
  if (list == nullptr) return append_value(item.bytes, value, type.element);
  append_little_endian(item.bytes, type.element, std::uint64_t{list->items.size()});
  return std::ranges::all_of(
      list->items, [&](const Value* one) { return append_value(item.bytes, *one, type.element); });
}

// The first of the usual types that holds the value.
bool encode_as_it_is(TypedItem& item, const Value& value) {
  const std::vector<const Value*> all =
      value.is<Sequence>() ? value.get<Sequence>()->items : std::vector{&value};
  const bool has_reals =
      std::ranges::any_of(all, [](const Value* one) { return one->is<double>(); });
  const bool are_bools =
      !all.empty() && std::ranges::all_of(all, [](const Value* one) { return one->is<bool>(); });
  using Names = std::vector<std::string_view>;
  const Names names =
      has_reals   ? Names{"f32?", "f64?"}
      : are_bools ? Names{"bool?"}
                  : Names{"str?", value.is<Sequence>() ? "i32?" : "u32?", "i32?", "i64?", "u64?"};
  return std::ranges::any_of(
      names, [&](std::string_view name) { return encode(item, value, type_named(name).value()); });
}

std::optional<KeyType> type_for(std::string_view key, const TypeHints& hints) {
  if (std::optional<KeyType> named = type_named(hints.named)) {
    if (named->form == KeyType::Form::one && named->element != kString)
      named->form = KeyType::Form::either;
    return named;
  }
  const std::optional<KeyType> standard = standard_type(key);
  if (const TypedItem* const old = hints.old;
      old != nullptr && (old->type != kString || !standard)) {
    const bool is_list = old->type == kArray;
    const bool varies = standard && standard->form == KeyType::Form::either;
    return KeyType{is_list ? little_endian<std::uint32_t>(old->bytes) : old->type,
                   varies    ? KeyType::Form::either
                   : is_list ? KeyType::Form::list
                             : KeyType::Form::one};
  }
  for (std::uint32_t type = 0; !standard && hints.own && type < kTypeNames.size(); ++type) {
    if (number_type(type) == hints.own) return KeyType{type, KeyType::Form::either};
  }
  return standard;
}

// Null if it is no JSON. Python's and the shell's users also write True and False.
const Value* parsed(const std::string& text, Tree& tree) {
  try {
    return parse_json_tree(text == "True" || text == "False" ? lower_case(text) : text, tree);
  } catch (const Error&) {
    return nullptr;
  }
}

// As JSON, on one line.
std::string text_form(const Value& value) {
  if (!value.is<Sequence>()) {
    std::string text = json_text_of(value);
    return text.erase(text.find_last_not_of('\n') + 1);
  }
  std::string text;
  for (const Value* const one : value.get<Sequence>()->items)
    text += (text.empty() ? "" : ", ") + text_form(*one);
  return '[' + text + ']';
}

}  // namespace

std::pair<std::string, std::string> split_type(const std::string& key) {
  const std::size_t colon = key.rfind(':');
  const std::string type = colon == std::string::npos ? "" : key.substr(colon + 1);
  if (type != "none" && !type_named(type)) return {key, ""};
  return {key.substr(0, colon), type};
}

TypedItem typed_item(std::string key, const Value& value, const TypeHints& hints) {
  const std::optional<KeyType> type = type_for(key, hints);
  const auto* text = value.get<String>();
  TypedItem item{
      std::move(key), kString, {}, text != nullptr ? std::string(*text) : text_form(value)};
  Tree scratch;
  const bool is_parsed =
      text != nullptr && type && (type->element != kString || type->form == KeyType::Form::list);
  const Value* const meant = is_parsed ? parsed(std::string(*text), scratch) : &value;
  if (meant != nullptr && (type ? encode(item, *meant, *type) : encode_as_it_is(item, *meant)))
    return item;
  const std::string shown = printable(item.text.value_or(""), 80);
  if (!type)
    fail(ErrorKind::invalid_argument, "the metadata {} cannot be {}, which has no one type",
         printable(item.key), shown);
  const std::optional<DType> dtype = number_type(type->element);
  fail(ErrorKind::invalid_argument,
       "the metadata {} is {}{}, which '{}' is not; a key such as KEY:str names another type",
       printable(item.key), type->form == KeyType::Form::list ? "a JSON array of " : "",
       dtype ? to_string(*dtype) : "text", shown);
}

const Value* value_of(const Tensor& numbers, Tree& tree) {
  for (std::uint32_t type = 0; type < kTypeNames.size() && numbers.shape().size() <= 1; ++type) {
    if (number_type(type) != numbers.dtype()) continue;
    TypedItem item{{}, numbers.shape().empty() ? type : kArray, {}};
    if (item.type == kArray)
      append_little_endian(item.bytes, type, static_cast<std::uint64_t>(numbers.shape()[0]));
    item.bytes.append(static_cast<const char*>(numbers.data()), numbers.nbytes());
    return decode(item, tree);
  }
  fail(ErrorKind::invalid_argument, "metadata cannot be {} {}", to_string(numbers.dtype()),
       shape_text(numbers.shape()));
}

}  // namespace statedict::detail::gguf
