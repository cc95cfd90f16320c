#include "ops/mean.hpp"

#include <fmt/core.h>

#include "ops/kernels/average.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {

LazyTensor weighted_mean(std::span<const TensorPtr> tensors, std::span<const double> weights) {
  DType dtype = tensors[0]->dtype;
  for (const TensorPtr& tensor : tensors) {
    if (tensor->dtype == dtype) continue;
    dtype = std::ranges::max({working_type(dtype), working_type(tensor->dtype)}, {}, element_size);
  }
  // A running mean rounds at each step, so it is kept in a wider type than the result.
  const DType working = is_complex(dtype)          ? DType::complex128
                        : element_size(dtype) >= 4 ? DType::float64
                                                   : DType::float32;
  Derivation derivation{"mean", {}};
  std::vector<double> shares;  // Of each input, in the mean of those so far.
  double sum = 0;
  // With the negative weights last, no sum on the way is zero.
  for (const double sign : {1, -1}) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (weights[i] * sign <= 0) continue;
      sum += weights[i];
      shares.push_back(weights[i] / sum);
      derivation.recipe += fmt::format(" {}", weights[i]);
      derivation.inputs.push_back(tensors[i]);
    }
  }
  derivation.kernel = [working, shares](KernelInputs& in, std::int64_t first, std::int64_t count,
                                        void* out) {
    const DType real = component_type(working);
    const std::size_t bytes = count * element_size(working);
    void* const next = in.borrow(bytes);
    in.read_into(0, first, count, working, out);
    for (std::size_t i = 1; i < in.size(); ++i) {
      in.read_into(i, first, count, working, next);
      average(next, out, real, bytes / element_size(real), shares[i]);
    }
  };
  return rounded_by_default(derived_tensor(working, tensors[0]->shape, std::move(derivation)),
                            dtype);
}

}  // namespace statedict::detail
