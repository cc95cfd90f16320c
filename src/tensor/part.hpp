// A tensor of which this rank has only one box. It has the whole shape, so steps treat it as any
// other, and reading what lies on other ranks is an error.
#pragma once

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// Throws `ErrorKind::invalid_argument` unless the box lies within `whole`.
LazyTensor as_part_of(const LazyTensor& own, Extents whole, Extents origin);

struct OwnPart {
  LazyTensor tensor;  ///< It may be empty.
  Shape origin;
};

/// Nullopt for a tensor that is all here. Throws `ErrorKind::unsupported` if a step has left this
/// rank something else than one box.
std::optional<OwnPart> own_part(const LazyTensor& tensor);

}  // namespace statedict::detail
