// Our own int8: NAME has the codes, and NAME_scale a float32 for each index of axis 0.
#include "ops/int8.hpp"

#include "hf/quantized/model.hpp"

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
    model.put(name, name, scaled_by_shape(model.take(name), model.take(name + "_scale")), true);
  });
}

}  // namespace statedict::detail::quantized
