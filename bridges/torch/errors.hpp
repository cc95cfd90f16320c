// Turns LibTorch's exceptions into ours.
#pragma once

#include <c10/util/Exception.h>

#include "statedict/error.hpp"

namespace statedict::detail {

/// Calls `action`, and throws what LibTorch throws in it as an `Error` of `kind`.
template <class Action>
auto translating(ErrorKind kind, const Action& action) {
  try {
    return action();
  } catch (const c10::Error& error) {
    throw Error(kind, error.what_without_backtrace());
  }
}

}  // namespace statedict::detail
