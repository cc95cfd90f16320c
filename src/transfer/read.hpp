// Reads one tensor at a time. An operation on many queues them all in one `Transfer` instead.
#pragma once

#include <optional>
#include <string_view>

#include "tensor/lazy_tensor.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

/// Where a tensor's values lie.
Buffer buffer_of(Tensor& tensor);

/// Reads into new memory. Throws `ErrorKind::range` if a value does not fit an integral `dtype`.
Tensor read_tensor(std::string_view name, const TensorPtr& tensor, DType dtype,
                   TransferOptions options = {});

/// Writes the row-major elements [first, first + count) to `out`, on the calling thread. It checks
/// no checksum, and lets values overflow.
void read_elements(std::string_view name, const LazyTensor& tensor, std::int64_t first,
                   std::int64_t count, DType dtype, void* out);

/// For a caller that reads a tensor in row-major chunks, with a transfer for each. If each would
/// have to hold values (see holds.hpp), the tensor is read once now, into memory or a temporary
/// file.
TensorPtr ready_for_chunks(std::string_view name, const TensorPtr& tensor, TransferOptions options);

/// A view of the stored bytes, if they are the tensor's values as they lie. It checks no checksum.
std::optional<TensorView> map_tensor(const LazyTensor& tensor);

/// Says that `count` values do not fit, to follow a tensor's name in a message.
std::string inexact_text(std::uint64_t count, DType from, DType to);

}  // namespace statedict::detail
