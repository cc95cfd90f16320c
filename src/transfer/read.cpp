#include "transfer/read.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/spool.hpp"
#include "tensor/views.hpp"
#include "transfer/box.hpp"
#include "transfer/holds.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {
namespace {

void copy_exactly(std::string_view name, const TensorPtr& tensor, Buffer destination,
                  TransferOptions options = {}) {
  const DType dtype = destination.dtype;
  Transfer transfer(std::move(options));
  const Transfer::Job job = transfer.copy(name, tensor, std::move(destination));
  transfer.run();
  if (const std::uint64_t count = transfer.losses(job).inexact) {
    fail(ErrorKind::range, "{}: {}", printable(name), inexact_text(count, tensor->dtype, dtype));
  }
}

// A view that was moved from has lost its shape.
TensorPtr described(const TensorView& view) {
  return std::make_shared<LazyTensor>(
      lazy_tensor(view.empty() && view.shape().empty() ? TensorView() : view));
}

}  // namespace

Buffer buffer_of(Tensor& tensor) { return {tensor.data(), tensor.dtype(), tensor.shape()}; }

Tensor read_tensor(std::string_view name, const TensorPtr& tensor, DType dtype,
                   TransferOptions options) {
  ReadBudget().admit(name, *tensor);
  Tensor result = Internal::uninitialized(dtype, tensor->shape);
  copy_exactly(name, tensor, buffer_of(result), std::move(options));
  return result;
}

void read_elements(std::string_view name, const LazyTensor& tensor, std::int64_t first,
                   std::int64_t count, DType dtype, void* out) {
  Transfer transfer({.verify_checksums = false, .threads = 1, .counts_overflow = true});
  auto* next = static_cast<std::byte*>(out);
  for_each_box(tensor.shape, first, count, [&](Extents origin, Extents extents) {
    transfer.copy(name, shared(box_of(tensor, origin, extents)),
                  {next, dtype, {extents.begin(), extents.end()}});
    next += numel(extents) * element_size(dtype);
  });
  transfer.run();
}

TensorPtr ready_for_chunks(std::string_view name, const TensorPtr& tensor,
                           TransferOptions options) {
  HoldFinder finder;
  finder.read_by_chunks(tensor);
  if (finder.holds().empty()) return tensor;
  const auto spool = std::make_shared<Spool>(tensor->nbytes());
  const std::size_t size = element_size(tensor->dtype);
  Transfer transfer(std::move(options));
  transfer.stream(name, tensor, tensor->dtype,
                  [&](const Chunk& chunk) { spool->write(chunk.first * size, chunk.bytes); });
  transfer.run();
  return std::make_shared<LazyTensor>(dense_tensor(
      std::make_shared<SourceStorage>(spool, 0, spool->size()), tensor->dtype, tensor->shape));
}

std::optional<TensorView> map_tensor(const LazyTensor& tensor) {
  if (tensor.pieces.size() != 1) return std::nullopt;
  const Piece& piece = tensor.pieces[0];
  // A stored bool may be any byte, and C++ allows only 0 and 1.
  if (piece.dtype != tensor.dtype || piece.dtype == DType::bool_ || !piece.encoding.plain()) {
    return std::nullopt;
  }
  const std::shared_ptr<const std::byte> base = piece.storage->map();
  if (!base) return std::nullopt;
  const std::byte* const first = base.get() + piece.offset;
  if (reinterpret_cast<std::uintptr_t>(first) % element_size(piece.dtype) != 0) return std::nullopt;
  return TensorView({base, first}, tensor.dtype, tensor.shape,
                    is_row_major(tensor.shape, piece.strides) ? Dims{} : piece.strides);
}

std::string inexact_text(std::uint64_t count, DType from, DType to) {
  return fmt::format("{} cannot hold {} of this {} exactly; use a wider type", to_string(to),
                     count_text(count, "value"), to_string(from));
}

}  // namespace detail

using namespace detail;

Tensor Entry::read() const { return read_tensor(name_, tensor_, dtype()); }

TensorView Entry::view() const {
  std::optional<TensorView> mapped = map_tensor(*tensor_);
  if (!mapped) return TensorView(read());
  Transfer transfer;
  transfer.check(name_, tensor_);
  transfer.run();
  return *std::move(mapped);
}

void Checkpoint::read_number(void* out, DType dtype) const {
  const Entry entry = tensor_entry();
  const TensorPtr& tensor = Internal::tensor(entry);
  const std::string name = subtree_->description();
  if (tensor->numel() != 1) {
    fail(ErrorKind::mismatch, "{} has the shape {}, and is not one number", name,
         shape_text(tensor->shape));
  }
  copy_exactly(name, tensor, {out, dtype, tensor->shape});
}

Tensor TensorView::to(DType dtype) const {
  return read_tensor("the tensor", described(*this), dtype);
}

void TensorView::copy_to(void* out, DType dtype) const {
  const TensorPtr tensor = described(*this);
  copy_exactly("the tensor", tensor, {out, dtype, tensor->shape});
}

}  // namespace statedict
