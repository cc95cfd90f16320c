#include "formats/onnx/quantized.hpp"

#include <algorithm>
#include <array>

#include "formats/json_writer.hpp"
#include "tensor/dtype.hpp"

namespace statedict::detail::onnx {
namespace {

// Which of a node's inputs are the codes, their scale and their zero points.
struct CodedInputs {
  std::string_view operation;
  std::size_t codes;
  std::size_t scale;
  std::size_t zeros;
  std::int64_t axis;  // Unless an attribute says.
};

constexpr auto kCodedInputs = std::to_array<CodedInputs>({
    {"DequantizeLinear", 0, 1, 2, 1},
    {"MatMulNBits", 1, 2, 3, 0},
    {"QLinearConv", 3, 4, 5, 0},
    {"QLinearMatMul", 3, 4, 5, -1},
    {"DynamicQuantizeMatMul", 1, 2, 3, -1},
    {"MatMulIntegerToFloat", 1, 3, 5, -1},
});

// ONNX Runtime's quantizer names the parts of X so.
constexpr std::string_view kCodesSuffix = "_quantized";

class CodeDescriber {
 public:
  explicit CodeDescriber(std::span<const NamedValue> values) {
    for (const NamedValue& one : values) {
      if (const auto* node = one.value->get<TensorValue>())
        waiting_.emplace(one.name, node->tensor.get());
    }
    stored_ = waiting_;
    json_.begin_object();
  }

  void take_known(const Node& node) {
    const auto* const form =
        std::ranges::find(kCodedInputs, node.operation, &CodedInputs::operation);
    const auto input = [&](std::size_t i) { return i < node.inputs.size() ? node.inputs[i] : ""; };
    const bool is_reordered = node.operation == "MatMulNBits" && !input(4).empty();
    if (form == kCodedInputs.end() || is_reordered || !waiting_.contains(input(form->codes)))
      return;
    const std::string codes = input(form->codes);
    const bool gives_weight = form->codes == 0 && !codes.ends_with(kCodesSuffix);
    describe(node, codes, gives_weight ? node.output : weight_of(codes), input(form->scale),
             input(form->zeros), form->axis);
  }

  // The graph scales these later, so only their names tell their parts.
  void take_others(const Node& node) {
    for (const std::string& codes : node.inputs) {
      const auto found = waiting_.find(codes);
      if (found == waiting_.end() || found->second->shape.size() < 2 ||
          element_size(found->second->dtype) != 1)
        continue;
      const std::string weight = weight_of(codes);
      const auto scale = stored_.find(weight + "_scale");
      const bool is_known = scale != stored_.end() &&
                            (scale->second->numel() == 1 || node.operation.ends_with("Integer"));
      if (!is_known && node.operation == "Gather") continue;  // It may be any table of bytes.
      describe(node, codes, weight, is_known ? scale->first : "",
               stored_.contains(weight + "_zero_point") ? weight + "_zero_point" : "",
               node.operation == "ConvInteger" ? 0 : -1);
    }
  }

  std::string finish() { return waiting_.size() < stored_.size() ? json_.end().str() : ""; }

 private:
  static std::string weight_of(const std::string& codes) {
    for (const std::string_view suffix : {kCodesSuffix, {"_Q4"}, {"_Q8"}}) {
      if (codes.ends_with(suffix)) return codes.substr(0, codes.size() - suffix.size());
    }
    return codes;
  }

  void describe(const Node& node, const std::string& codes, const std::string& name,
                const std::string& scale, const std::string& zeros, std::int64_t axis) {
    json_.key(codes).begin_object().key("operation").text(node.operation).key("name").text(name);
    if (!scale.empty()) json_.key("scale").text(scale).key("zeros").text(zeros);
    json_.key("axis").integer(axis);
    // Of equal keys the last counts.
    for (const auto& [key, value] : node.integers) json_.key(key).integer(value);
    json_.end();
    waiting_.erase(codes);
  }

  std::map<std::string, const LazyTensor*> stored_;
  std::map<std::string, const LazyTensor*> waiting_;
  JsonWriter json_{JsonWriter::Style::compact};
};

}  // namespace

bool may_take_codes(std::string_view operation) {
  const auto has = [&](std::string_view word) {
    return operation.find(word) != std::string_view::npos;
  };
  return operation.starts_with('Q') || operation == "Gather" || has("uantize") || has("Integer") ||
         has("NBits") || has("Bnb4");
}

std::string describe_codes(std::span<const NamedValue> values, std::span<const Node> nodes) {
  CodeDescriber describer(values);
  for (const Node& node : nodes) describer.take_known(node);
  for (const Node& node : nodes) describer.take_others(node);
  return describer.finish();
}

}  // namespace statedict::detail::onnx
