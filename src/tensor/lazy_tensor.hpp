// A tensor that is described but not read: boxes of it, each a strided view of a storage.
// Formats make these, views.hpp rearranges them without moving a byte, and transfer/ reads them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/rare.hpp"
#include "statedict/error.hpp"
#include "tensor/shape.hpp"
#include "tensor/storage.hpp"

namespace statedict::detail {

/// What must be done to stored elements to get their values.
struct Encoding {
  bool big_endian = false;
  bool conjugated = false;
  bool negated = false;

  bool operator==(const Encoding&) const = default;
  [[nodiscard]] bool plain() const { return *this == Encoding{}; }
};

/// One box of a tensor. It has at least one element, and lies within its storage.
struct Piece {
  StoragePtr storage;
  DType dtype = DType::float32;  ///< As stored. Values are converted to the tensor's dtype.
  Encoding encoding = {};
  /// A later `cast` replaces that conversion instead of following it; see `rounded_by_default`.
  bool is_unrounded = false;
  std::uint64_t offset = 0;  ///< Of the first element, in bytes.
  Dims strides = {};         ///< In elements.

  struct Box {
    Shape origin;
    Shape extents;
  };
  Rare<Box> box = {};  ///< Unset if it is the whole tensor.

  /// Where the box starts along an axis.
  [[nodiscard]] std::int64_t start(std::size_t axis) const { return box ? box->origin[axis] : 0; }
};

/// A file has one for each tensor, as the rows of a table, so what few tensors need is `Rare`.
struct LazyTensor {
  DType dtype = DType::float32;
  Dims shape = {};  ///< Has passed `checked_numel`, unless `failure` is set.
  /// They cover each element exactly once. Most tensors have one, and an empty tensor has none.
  SmallVector<Piece, 1> pieces = {};
  /// Why it cannot be read. Such a tensor is listed, and fails only when it is asked for.
  Rare<Error> failure = {};
  /// The file of a tensor that has a `failure`, and so no pieces to tell it. `Tree` sets it.
  Rare<std::string> failed_in = {};
  /// The bytes that one operation on its checkpoint may produce; see `Limits::expanded_bytes`.
  std::uint64_t expansion_limit = std::numeric_limits<std::uint64_t>::max();
  /// The strides that it has in PyTorch, unless they are exactly row-major. Fused optimizers need
  /// them back. They say nothing of the pieces, and a view that rearranges the tensor drops them.
  Rare<Dims> pytorch_strides = {};

  /// Sets `pytorch_strides`, if the strides suit the shape.
  void keep_strides(Extents strides);
  /// The strides of a copy that fills its memory: PyTorch's if those do, and else row-major.
  [[nodiscard]] Dims strides_of_copy() const;

  /// Zero for a shape that overflows.
  [[nodiscard]] std::int64_t numel() const { return checked_numel(shape).value_or(0); }
  [[nodiscard]] std::uint64_t nbytes() const {
    return static_cast<std::uint64_t>(numel()) * element_size(dtype);
  }
  /// Whether its elements lie one after another in one storage.
  [[nodiscard]] bool is_one_run() const {
    return pieces.size() == 1 && is_row_major(shape, pieces[0].strides);
  }
  [[nodiscard]] bool is_stored() const {
    return std::ranges::all_of(pieces, [](const Piece& one) { return one.storage->is_stored(); });
  }
  [[nodiscard]] Extents extents_of(const Piece& piece) const {
    return piece.box ? Extents(piece.box->extents) : Extents(shape);
  }
};

using TensorPtr = std::shared_ptr<const LazyTensor>;

inline TensorPtr shared(LazyTensor tensor) {
  return std::make_shared<LazyTensor>(std::move(tensor));
}

/// A view of `storage` that starts `offset` bytes in. Every argument may come from a file: what
/// does not add up, such as a storage that is too short, becomes the tensor's `failure`.
LazyTensor strided_tensor(StoragePtr storage, DType dtype, Dims shape, Dims strides,
                          std::uint64_t offset = 0, Encoding encoding = {});
/// The same, for a row-major view.
LazyTensor dense_tensor(StoragePtr storage, DType dtype, Dims shape, std::uint64_t offset = 0,
                        Encoding encoding = {});
/// `reason` continues a message that starts with the tensor's name.
LazyTensor unreadable_tensor(DType dtype, Dims shape, ErrorKind kind, const std::string& reason);

/// Describes memory that the caller keeps alive. Throws for a bad shape or strides.
LazyTensor lazy_tensor(const Buffer& buffer);
/// Describes the view's values, and keeps them alive.
LazyTensor lazy_tensor(const TensorView& view);

/// Whether two tensors are the same view of the same storages, or of storages that are derived in
/// the same way from tied tensors.
bool are_tied(const LazyTensor& a, const LazyTensor& b);
/// Equal for tied tensors.
std::size_t tie_hash(const LazyTensor& tensor);

/// The file that a tensor lies in, for messages. Empty if there is none.
std::string file_of(const LazyTensor& tensor);

/// Admits the tensors of one operation, before any memory is allocated for them.
class ReadBudget {
 public:
  /// Throws the tensor's failure, or `ErrorKind::limit` once the total passes the expansion limit.
  void admit(std::string_view name, const LazyTensor& tensor);

 private:
  std::uint64_t total_ = 0;
  std::uint64_t limit_ = 0;
};

}  // namespace statedict::detail
