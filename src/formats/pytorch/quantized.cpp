#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/tensors.hpp"
#include "ops/affine.hpp"
#include "ops/codes.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

LazyTensor stored_integers(const StorageId& storage, StorageView view, Lowering& lowering) {
  const std::string_view type = storage.type->name;
  const unsigned bits = type == "QUInt4x2Storage" ? 4 : type == "QUInt2x4Storage" ? 2 : 8;
  const std::optional<std::int64_t> count = checked_numel(view.shape);
  if (bits == 8 || !count) return lowering.view(storage, std::move(view));
  if (view.offset != 0 || view.shape.size() != view.strides.size() ||
      !is_row_major(view.shape, view.strides)) {
    return unreadable_tensor(view.dtype, view.shape, ErrorKind::unsupported,
                             "it is a view of values that share bytes, which PyTorch misreads too");
  }
  LazyTensor bytes = lowering.view(storage, {view.dtype, 0, {(*count * bits + 7) / 8}, {1}});
  if (bytes.failure) return bytes;
  return reshape(unpack_codes(bytes, static_cast<int>(bits), *count), view.shape);
}

// A number, a list of numbers or a tensor of them; null unless it has `count`.
TensorPtr parameters(const Value& value, std::int64_t count, Lowering& lowering) {
  charge_copy(lowering.tree(), items_of(&value).size_bytes());
  const TensorPtr tensor = value.is<TensorValue>() ? stored_tensor(value) : as_tensor(value);
  const bool fits =
      tensor && tensor->numel() == count && is_convertible(tensor->dtype, DType::float64);
  return fits ? tensor : nullptr;
}

}  // namespace

// (storage, offset, shape, strides, (scheme, scale, zero point[, axis]), requires_grad, hooks)
std::optional<Value> lower_quantized(const Object& call, Lowering& lowering) {
  if (call.class_name != "torch._utils._rebuild_qtensor") return std::nullopt;
  if (call.arguments.size() < 5) return malformed(call, lowering);
  const StorageId* const storage = lowering.use_storage(*call.arguments[0]);
  const std::optional<std::uint64_t> offset = as_count(*call.arguments[1]);
  const std::optional<Shape> shape = as_shape(*call.arguments[2]);
  const std::optional<Shape> strides = as_shape(*call.arguments[3]);
  const auto fields = items_of(call.arguments[4]);
  const Global* const scheme = fields.size() < 3 ? nullptr : fields[0]->get<Global>();
  if (storage == nullptr || storage->type == nullptr || !storage->type->quantized || !offset ||
      !shape || !strides || scheme == nullptr) {
    return malformed(call, lowering);
  }
  const auto refuse = [&](ErrorKind kind, const std::string& reason) {
    return lowering.node(unreadable_tensor(DType::float32, *shape, kind, reason));
  };
  Tree& tree = lowering.tree();
  const Value* const integers = tree.add(
      stored_integers(*storage, {storage->type->dtype, *offset, *shape, *strides}, lowering));
  AffineParts parts{.integers = as_tensor(*integers),
                    .per_channel = scheme->name.starts_with("torch.per_channel_affine")};
  if (const auto& failure = parts.integers->failure)
    return refuse(failure->kind(), failure->what());
  if (!parts.per_channel && scheme->name != "torch.per_tensor_affine") {
    return refuse(ErrorKind::unsupported,
                  fmt::format("its quantization {} is not known", printable(scheme->name)));
  }

  Dict named{{{tree.add(std::string("int_repr")), integers},
              {tree.add(std::string("scale")), fields[1]},
              {tree.add(std::string("zero_point")), fields[2]}}};
  std::int64_t channels = 1;
  parts.run = parts.integers->numel();
  if (parts.per_channel) {
    const std::optional<std::uint64_t> axis = as_count(*fields.back());
    if (fields.size() != 4 || !axis || *axis >= shape->size()) return malformed(call, lowering);
    channels = (*shape)[*axis];
    parts.run = numel(Extents(*shape).subspan(*axis + 1));
    named.items.emplace_back(tree.add(std::string("axis")), fields[3]);
  }
  parts.scales = parameters(*fields[1], channels, lowering);
  parts.zero_points = parameters(*fields[2], channels, lowering);
  if (!parts.scales || !parts.zero_points) {
    return refuse(
        ErrorKind::corrupt,
        fmt::format("it needs {} and as many zero points, and has {} and {}",
                    count_text(channels, "scale"), repr(*fields[1], 80), repr(*fields[2], 80)));
  }
  return lowering.node(dequantize_affine(parts), tree.add(std::move(named)));
}

}  // namespace statedict::detail
