// A quantized tensor as an engine wants it.
#pragma once

#include <string>

#include "statedict/tensor.hpp"

namespace statedict {

/// A field that takes a tensor as it is stored, mapped where it can be, and saves it so again.
struct Blocks {
  std::string type = {};  ///< Such as "Q4_K". Empty for a tensor that is not stored in blocks.
  Shape shape = {};       ///< Of its values.
  /// uint8, with the blocks of each row along the last axis. Without a `type`, the values.
  TensorView bytes = {};
};

}  // namespace statedict
