// Joins the boxes that ranks have saved into whole tensors.
#pragma once

#include <vector>

#include "formats/distributed/replicas.hpp"
#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct SavedBox {
  Shape origin;
  LazyTensor tensor;
};

/// Unreadable unless the boxes cover the tensor exactly once. Those in one place count as one.
LazyTensor assemble(DType dtype, const Shape& shape, std::vector<SavedBox> boxes);
/// The same for what ranks have saved, whose boxes in one place must also be equal.
LazyTensor assemble(DType dtype, const Shape& shape, std::vector<SavedBox> boxes,
                    Replicas& replicas);

}  // namespace statedict::detail
