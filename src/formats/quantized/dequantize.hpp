// Hugging Face's quantized models: ordinary tensors, and settings in a file beside them that say
// what the tensors mean.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

/// With `OpenContext::dequantize`, gives `root` with a float32 weight in place of each one's parts,
/// or throws. Otherwise it gives `root`, and only notes the scheme. `folder` may be null.
const Value* dequantize_model(const Value* root, const Folder* folder, OpenContext& context);

}  // namespace statedict::detail
