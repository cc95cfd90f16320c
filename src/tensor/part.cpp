#include "tensor/part.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

class Elsewhere final : public Storage {
 public:
  using Storage::Storage;

  void read(std::uint64_t /*offset*/, std::span<std::byte> /*out*/,
            ReadContext& /*context*/) const override {
    fail(ErrorKind::unsupported,
         "other ranks have parts of it; call this on every rank with their group (group=), and "
         "with no step that needs the whole tensor");
  }
  [[nodiscard]] bool is_elsewhere() const override { return true; }
};

}  // namespace

LazyTensor as_part_of(const LazyTensor& own, Extents whole, Extents origin) {
  bool fits = own.shape.size() == whole.size() && origin.size() == whole.size();
  for (std::size_t axis = 0; fits && axis < whole.size(); ++axis)
    fits = origin[axis] >= 0 && own.shape[axis] <= whole[axis] - origin[axis];
  if (!fits || !checked_numel(whole)) {
    fail(ErrorKind::invalid_argument, "a part of {} at {} does not fit into {}",
         shape_text(own.shape), shape_text(origin), shape_text(whole));
  }
  if (std::ranges::equal(own.shape, whole)) return own;
  LazyTensor tensor{own.dtype, Dims(Shape(whole.begin(), whole.end()))};
  if (tensor.numel() == 0) return tensor;
  const LazyTensor absent =
      dense_tensor(std::make_shared<Elsewhere>(tensor.nbytes()), own.dtype, tensor.shape);
  place(tensor, own, origin);
  // What lies before and after the box along each axis in turn.
  Shape start(whole.size());
  Shape extents = tensor.shape;
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    const std::int64_t end = origin[axis] + own.shape[axis];
    for (const auto& [first, count] :
         {std::pair<std::int64_t, std::int64_t>(0, origin[axis]), {end, whole[axis] - end}}) {
      start[axis] = first;
      extents[axis] = count;
      if (numel(extents) > 0) place(tensor, box_of(absent, start, extents), start);
    }
    start[axis] = origin[axis];
    extents[axis] = own.shape[axis];
  }
  return tensor;
}

std::optional<OwnPart> own_part(const LazyTensor& tensor) {
  const auto is_elsewhere = [](const Piece& piece) { return piece.storage->is_elsewhere(); };
  if (std::ranges::none_of(tensor.pieces, is_elsewhere)) return std::nullopt;
  const std::size_t rank = tensor.shape.size();
  if (std::ranges::all_of(tensor.pieces, is_elsewhere) && rank > 0)
    return OwnPart{{tensor.dtype, Dims(rank)}, Shape(rank)};
  Shape origin = tensor.shape;
  Shape extents(rank);  // Where the box ends, at first.
  for (const Piece& piece : tensor.pieces) {
    for (std::size_t axis = 0; axis < rank && !is_elsewhere(piece); ++axis) {
      const std::int64_t start = piece.start(axis);
      origin[axis] = std::min(origin[axis], start);
      extents[axis] = std::max(extents[axis], start + tensor.extents_of(piece)[axis]);
    }
  }
  for (std::size_t axis = 0; axis < rank; ++axis) extents[axis] -= origin[axis];
  OwnPart part{box_of(tensor, origin, extents), origin};
  if (std::ranges::any_of(part.tensor.pieces, is_elsewhere)) {
    fail(ErrorKind::unsupported,
         "a step has joined or picked from tensors that are split among the ranks; run it on the "
         "saved checkpoint");
  }
  return part;
}

}  // namespace statedict::detail
