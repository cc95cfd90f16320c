// All of a packed checkpoint but its tensors' bytes, for another process: a pickle in which each
// tensor is the persistent id (dtype, offset, extent...), and then its `encode_types`.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "snapshot/pack.hpp"

namespace statedict::detail {

/// `source`, with its objects turned into plain data and its cycles cut, as a save would.
Checkpoint as_plain_data(const Checkpoint& source);

/// The source of `packing` is plain data.
std::string write_outline(const Packing& packing);

/// Makes the row-major tensor that lies at `offset` of the packing.
using Locator = std::function<LazyTensor(DType dtype, Dims shape, std::uint64_t offset)>;

/// The result does not point into `outline`. Messages call it `name`. Throws `ErrorKind::corrupt`.
Checkpoint read_outline(std::string_view outline, std::string name, const Locator& locate);

}  // namespace statedict::detail
