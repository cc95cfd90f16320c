// Joins the boxes that ranks have saved into whole tensors.
#pragma once

#include <vector>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct SavedBox {
  Shape origin;
  LazyTensor tensor;
};

/// Of boxes in the same place, which are replicas, the first counts. Unreadable unless the rest
/// cover the tensor exactly once.
LazyTensor assemble(DType dtype, const Shape& shape, std::vector<SavedBox> boxes);

}  // namespace statedict::detail
