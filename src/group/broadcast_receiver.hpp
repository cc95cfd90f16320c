// The receiving end of a packing that arrives in pieces. Where it can, it writes each piece
// straight to the model's fields; the other tensors are kept, for the load to take as from any
// checkpoint.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "load/load.hpp"
#include "transfer/out_of_range.hpp"

namespace statedict::detail {

/// The elements of a packed tensor that lie in a piece, and where in the piece they start.
struct Overlap {
  std::int64_t first;
  std::int64_t count;
  std::size_t position;
};

/// For a tensor of `bytes` at `offset`, and a piece at `start`. The count may be zero.
Overlap overlap(DType dtype, std::uint64_t offset, std::uint64_t bytes, std::uint64_t start,
                std::size_t piece_bytes);

class BroadcastReceiver {
 public:
  /// A `Locator`. The tensor can be read once every piece has arrived, unless `route` took it.
  LazyTensor expect(DType dtype, Dims shape, std::uint64_t offset);

  /// Decides where each tensor goes, and tells the load which fields it will write itself.
  void route(PreparedLoad& load);
  /// Takes the bytes from `start` on. Pieces come in order.
  void deliver(std::uint64_t start, std::span<const std::byte> piece);

  [[nodiscard]] bool writes_fields() const { return writes_fields_; }
  /// As in `LoadReport`, for the fields that it wrote.
  [[nodiscard]] const OutOfRange& out_of_range() const { return out_of_range_; }

 private:
  class Arrival;

  std::map<std::uint64_t, std::shared_ptr<Arrival>> arrivals_;  // By offset.
  OutOfRange out_of_range_;
  bool writes_fields_ = false;
};

}  // namespace statedict::detail
