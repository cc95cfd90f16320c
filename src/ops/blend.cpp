#include "ops/blend.hpp"

#include "base/memory.hpp"
#include "ops/average.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "transfer/box.hpp"

namespace statedict::detail {
namespace {

// Narrow types are averaged in float32, and rounded once.
DType working_type(DType dtype) {
  if (dtype == DType::float64 || dtype == DType::complex128) return dtype;
  return is_complex(dtype) ? DType::complex64 : DType::float32;
}

// The first element, if the tensor lies in host memory as a row-major array of `dtype`.
const std::byte* array_of(const LazyTensor& tensor, DType dtype) {
  const Piece& piece = tensor.pieces[0];
  const Storage& storage = *piece.storage;
  // A storage that is read behind transfer's back would miss its checksum.
  const bool plain = tensor.pieces.size() == 1 && tensor.dtype == dtype && piece.dtype == dtype &&
                     piece.encoding.plain() && is_row_major(tensor.shape, piece.strides) &&
                     storage.source() == nullptr && storage.address() != nullptr;
  return plain ? storage.address() + piece.offset : nullptr;
}

class BlendStorage final : public Storage {
 public:
  BlendStorage(LazyTensor target, LazyTensor source, DType dtype, double tau)
      : Storage(target.numel() * element_size(dtype)),
        target_(std::move(target)),
        source_(std::move(source)),
        dtype_(dtype),
        tau_(tau) {}

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext& context) const override {
    const auto first = static_cast<std::int64_t>(offset / element_size(dtype_));
    const auto count = static_cast<std::int64_t>(out.size() / element_size(dtype_));
    const std::byte* const target = array_of(target_, dtype_);
    if (target == nullptr || target + offset != out.data()) {
      context.read_into(target_, first, count, dtype_, out.data());
    }
    if (tau_ == 0) return;  // Zero times an infinite source would be NaN.

    Memory converted;
    const std::byte* source = array_of(source_, dtype_);
    if (source != nullptr) {
      source += offset;
    } else {
      converted = allocate(out.size());
      context.read_into(source_, first, count, dtype_, converted.get());
      source = converted.get();
    }
    const DType real = component_type(dtype_);
    average(source, out.data(), real, out.size() / element_size(real), tau_);
  }

 private:
  LazyTensor target_;
  LazyTensor source_;
  DType dtype_;
  double tau_;
};

}  // namespace

LazyTensor blend(const LazyTensor& target, const LazyTensor& source, double tau) {
  // In the order of the target's memory, each element is read just before it is overwritten.
  const Shape order = memory_order(target.pieces[0].strides);
  LazyTensor ordered = permute(target, order);
  const Shape shape = ordered.shape;
  const DType dtype = working_type(target.dtype);
  const auto storage =
      std::make_shared<BlendStorage>(std::move(ordered), permute(source, order), dtype, tau);
  return cast(permute(dense_tensor(storage, dtype, shape), inverse_order(order)), target.dtype);
}

}  // namespace statedict::detail
