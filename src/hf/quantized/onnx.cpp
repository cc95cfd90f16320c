// The quantized weights of an ONNX model, as formats/onnx/quantized.hpp describes them.
#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/quantized/model.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::quantized {
namespace {

LazyTensor along_axis(ScaledParts parts, const Settings& node) {
  if (parts.scales.numel() == 1)
    return apply_broadcast_scales(parts.codes, parts.scales, parts.zeros);
  const std::int64_t axis = node.integer("axis");
  if (const std::int64_t block = node.integer("block_size", 0); block > 0) {
    const Dims shape = parts.codes.shape;
    const auto turn = [&](const LazyTensor& part) {
      return shape.size() == 1 ? reshape(part, {1, -1}) : transpose(part, axis, -1);
    };
    ScaledParts turned{turn(parts.codes), turn(parts.scales), 1, block};
    if (parts.zeros) turned.zeros = turn(*parts.zeros);
    return reshape(turn(apply_scales(turned)), shape);
  }
  Shape shape(parts.codes.shape.size(), 1);
  shape[resolve_axis(parts.codes, axis)] = -1;
  return apply_broadcast_scales(parts.codes, reshape(parts.scales, shape), parts.zeros);
}

// MatMulNBits keeps the transpose of its matrix, in rows that are padded to whole blocks.
LazyTensor packed_matrix(ScaledParts parts, const Settings& node) {
  const std::int64_t bits = node.integer("bits", 4);
  const std::int64_t rows = node.integer("N");
  if (bits != 2 && bits != 4 && bits != 8) fail_setting("bits", std::to_string(bits));
  parts.codes = all_codes(reshape(parts.codes, {rows, -1}), bits);
  parts.scales = reshape(parts.scales, {rows, -1});
  parts.block_columns = node.integer("block_size");
  if (parts.zeros) parts.zeros = reshape(*parts.zeros, {rows, -1});
  if (parts.zeros && parts.zeros->dtype == DType::uint8)
    parts.zeros = unpack_codes(*parts.zeros, static_cast<int>(bits), parts.scales.shape[1]);
  if (!parts.zeros) parts.zero = static_cast<float>(1 << (bits - 1));
  return transpose(slice(apply_scales(parts), 1, 0, node.integer("K")), 0, 1);
}

}  // namespace

void dequantize_onnx(Model& model, const Settings& settings) {
  for (const Settings& node : settings.elements()) {
    const std::string codes(node.name());
    if (model.find(codes) == nullptr) continue;
    try {
      if (!node["scale"].is_set()) fail_setting("operation", node.text("operation"));
      ScaledParts parts{model.take(codes), model.take_shared(node.text("scale"))};
      if (node["zeros"].is_true()) parts.zeros = model.take_shared(node.text("zeros"));
      const bool is_packed = node.text("operation") == "MatMulNBits";
      model.put(codes, node.text("name"),
                is_packed ? packed_matrix(parts, node) : along_axis(parts, node), true);
    } catch (const Error& error) {
      rethrow_in(printable(codes), error);
    }
  }
}

}  // namespace statedict::detail::quantized
