#include <algorithm>
#include <cstring>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/tensors.hpp"
#include "tensor/dtype.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

// The values of 2 or 4 bits that a run of bytes holds, one to a byte. The lowest bits come first.
class UnpackedStorage final : public Storage {
 public:
  UnpackedStorage(LazyTensor bytes, std::uint64_t count, unsigned bits)
      : Storage(count), bytes_(std::move(bytes)), bits_(bits) {}

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext& context) const override {
    if (out.empty()) return;
    const std::uint64_t per_byte = 8 / bits_;
    const std::uint64_t first = offset / per_byte;
    std::vector<std::byte> packed((offset + out.size() - 1) / per_byte - first + 1);
    context.read_into(bytes_, static_cast<std::int64_t>(first), std::ssize(packed), DType::uint8,
                      packed.data());
    for (std::uint64_t i = offset; std::byte & value : out) {
      value = (packed[i / per_byte - first] >> (i % per_byte * bits_)) &
              static_cast<std::byte>((1U << bits_) - 1);
      ++i;
    }
  }

 private:
  LazyTensor bytes_;
  unsigned bits_;
};

struct Quantization {
  TensorPtr integers;
  TensorPtr scales = {};  // One for each channel, like the zero points.
  TensorPtr zero_points = {};
  std::int64_t run = 1;  // Elements in a row that share a channel.
  bool per_channel = false;
};

class DequantizedStorage final : public Storage {
 public:
  explicit DequantizedStorage(Quantization parts)
      : Storage(static_cast<std::uint64_t>(parts.integers->numel()) * sizeof(float)),
        parts_(std::move(parts)) {}

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext& context) const override {
    const auto first = static_cast<std::int64_t>(offset / sizeof(float));
    const auto count = static_cast<std::int64_t>(out.size() / sizeof(float));
    if (count == 0) return;
    std::vector<std::int32_t> integers(count);
    context.read_into(*parts_.integers, first, count, DType::int32, integers.data());
    const std::int64_t first_run = first / parts_.run;
    const std::int64_t runs = (first + count - 1) / parts_.run - first_run + 1;
    const std::vector<double> scales = channels(*parts_.scales, first_run, runs, context);
    const std::vector<double> zeros = channels(*parts_.zero_points, first_run, runs, context);
    for (std::int64_t run = 0, i = 0; run < runs; ++run) {
      const std::size_t channel = static_cast<std::size_t>(run) % scales.size();
      const std::int64_t end = std::min(count, (first_run + run + 1) * parts_.run - first);
      for (; i < end; ++i) {
        const float value = dequantize(integers[i], scales[channel], zeros[channel]);
        std::memcpy(out.data() + i * sizeof value, &value, sizeof value);
      }
    }
  }

 private:
  // Rounds where PyTorch's kernels do, so that the result is theirs bit for bit.
  [[nodiscard]] float dequantize(std::int32_t integer, double scale, double zero) const {
    const float shifted = static_cast<float>(integer) - static_cast<float>(zero);
    return parts_.per_channel ? static_cast<float>(shifted * scale)
                              : shifted * static_cast<float>(scale);
  }

  // The values for `count` runs from the `first` on, or for as many as it takes them to repeat.
  static std::vector<double> channels(const LazyTensor& all, std::int64_t first, std::int64_t count,
                                      ReadContext& context) {
    std::vector<double> values(std::min(count, all.numel()));
    const std::int64_t start = first % all.numel();
    const std::int64_t head = std::min(std::ssize(values), all.numel() - start);
    context.read_into(all, start, head, DType::float64, values.data());
    context.read_into(all, 0, std::ssize(values) - head, DType::float64, values.data() + head);
    return values;
  }

  Quantization parts_;
};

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
  return dense_tensor(std::make_shared<UnpackedStorage>(std::move(bytes), *count, bits), view.dtype,
                      view.shape);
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
  Quantization parts{.integers = as_tensor(*integers),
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
  return lowering.node(
      dense_tensor(std::make_shared<DequantizedStorage>(std::move(parts)), DType::float32, *shape),
      tree.add(std::move(named)));
}

}  // namespace statedict::detail
