#include "support/tensors.hpp"

namespace statedict::test {

Tensor iota(Shape shape, float first, DType dtype) {
  Tensor tensor(DType::float32, std::move(shape));
  for (float& value : tensor.values<float>()) value = first++;
  return tensor.to(dtype);
}

}  // namespace statedict::test
