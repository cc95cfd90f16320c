// The steps between weights and codes.
#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/model_info.hpp"
#include "hf/quantized/dequantize.hpp"
#include "ops/block_types.hpp"
#include "ops/int8.hpp"
#include "steps/catalog.hpp"
#include "steps/metadata.hpp"
#include "steps/rules.hpp"

namespace statedict {
namespace detail {
namespace {

Transform quantize_with_scales(Selector tensors) {
  Rule rule{.verb = "quantize", .selector = std::move(tensors), .on_codes = Rule::OnCodes::refuses};
  rule.function = [](std::string_view, std::span<const TensorPtr> inputs, const RuleContext&) {
    return quantize_to_int8(*inputs[0]);
  };
  rule.names = [](const Item& item, const Selected& selected, ItemIndex&,
                  const Draft&) -> std::optional<Application> {
    if (!selected.matches(item.name, item.leaf->name)) return std::nullopt;
    const std::string name(item.name);
    return Application{.outputs = {name, name + "_scale"}, .makes_codes = true};
  };
  return Rule::wrap(std::move(rule));
}

Transform quantize_in_blocks(Selector tensors, const BlockType& type) {
  Rule rule{.verb = "quantize", .selector = std::move(tensors), .on_codes = Rule::OnCodes::refuses};
  rule.function = [&type](std::string_view, std::span<const TensorPtr> inputs, const RuleContext&) {
    return std::vector{quantize_blocks(type, inputs[0])};
  };
  rule.names = [](const Item& item, const Selected& selected, ItemIndex&,
                  const Draft& draft) -> std::optional<Application> {
    if (!selected.matches(item.name, item.leaf->name) ||
        (is_llama_cpp_model(draft.tree()) && is_float32_in_ggml(item)))
      return std::nullopt;
    return Application{.outputs = {std::string(item.name)}};
  };
  return Rule::wrap(std::move(rule));
}

void dequantize_draft(Draft& draft, const RuleContext& /*context*/) {
  if (std::exchange(draft.has_codes, false)) {
    ModelInfo& model = draft.edit_model();
    for (const Quantization& quantization : model.quantizations)
      std::erase(draft.edit().notes, as_stored_note(quantization));
    dequantize_items(draft.items, model.quantizations, draft.edit());
    model.is_dequantized = true;
    model.dtype = DType::float32;
  }
  for (Item& item : draft.items) {
    if (item.tensor && block_form(*item.tensor).type != nullptr) {
      item.tensor = shared(without_blocks(*item.tensor));
      item.transformed = true;
    }
  }
}

}  // namespace

std::vector<StepRow> quantizing_steps() {
  using enum Parameter::Type;
  return {
      {"dequantize",
       "Give a quantized model's weights as float32",
       "",
       {},
       [](Given) { return transform::dequantize(); }},
      {"quantize",
       "Quantize to int8 with scales, or to a block type of GGUF, such as Q8_0 or Q4_K",
       "tensors type",
       {{"tensors", pattern}, {"type", text}},
       [](Given a) { return transform::quantize(a.text("tensors"), a.text("type")); }},
  };
}

}  // namespace detail

Transform transform::quantize(Selector tensors, const std::string& type) {
  using namespace detail;
  if (lower_case(type) == "int8") return quantize_with_scales(std::move(tensors));
  const BlockType* const blocks = find_block_type(type);
  if (blocks == nullptr || !can_quantize_to(*blocks)) {
    fail(ErrorKind::invalid_argument,
         "cannot quantize to {}; use one of int8, {}, or outtype (--outtype) for a mixture",
         printable(type), quantizable_types_text());
  }
  return quantize_in_blocks(std::move(tensors), *blocks);
}

Transform transform::dequantize() {
  return detail::Rule::rewriting("dequantize", "", detail::dequantize_draft);
}

}  // namespace statedict
