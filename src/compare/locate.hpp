// Says where in a tensor the errors lie.
#pragma once

#include "compare/judge.hpp"

namespace statedict::detail {

/// It costs one more pass over a tensor, so a comparison of large files has it only for the first.
class Locator {
 public:
  /// Sets the location and the heat map of a pair that has been judged, if its values differ.
  void locate(Pair& pair);

 private:
  std::size_t tensors_ = 0;
  std::int64_t elements_ = 0;
};

}  // namespace statedict::detail
