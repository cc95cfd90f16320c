#include "ops/blend.hpp"

#include "ops/kernels/average.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {

LazyTensor blend(const LazyTensor& target, const LazyTensor& source, double tau) {
  // In the order of the target's memory, each element is read just before it is overwritten.
  const Shape order = memory_order(target.pieces[0].strides);
  LazyTensor ordered = permute(target, order);
  const Shape shape = ordered.shape;
  const DType dtype = working_type(target.dtype);
  const auto kernel = [dtype, tau](KernelInputs& in, std::int64_t first, std::int64_t count,
                                   void* out) {
    in.read_into(0, first, count, dtype, out);
    if (tau == 0) return;  // Zero times an infinite source would be NaN.
    const DType real = component_type(dtype);
    average(in.read(1, first, count, dtype), out, real,
            count * element_size(dtype) / element_size(real), tau);
  };
  const LazyTensor blended = derived_tensor(dtype, shape,
                                            {{},
                                             {std::make_shared<LazyTensor>(std::move(ordered)),
                                              std::make_shared<LazyTensor>(permute(source, order))},
                                             kernel});
  return cast(permute(blended, inverse_order(order)), target.dtype);
}

}  // namespace statedict::detail
