// Our own int8: NAME has the codes, and NAME_scale a float32 for each index of axis 0.
#include "ops/int8.hpp"

#include "hf/quantized/model.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::quantized {

void dequantize_int8(Model& model) {
  model.for_each("_scale", [&](const std::string& name) {
    const LazyTensor* const stored = model.find(name);
    const LazyTensor* const scales = model.find(name + "_scale");
    // With a zero point it is another scheme's, which only its settings could tell.
    if (stored == nullptr || scales == nullptr || !are_int8_parts(*stored, *scales) ||
        model.find(name + "_zero_point") != nullptr) {
      return;
    }
    LazyTensor codes = model.take(name);
    if (codes.shape.size() == 1) codes = reshape(codes, {codes.shape[0], 1});
    model.put(name, name,
              reshape(scaled_by_tensor_or_row(codes, model.take(name + "_scale")), stored->shape));
  });
}

}  // namespace statedict::detail::quantized
