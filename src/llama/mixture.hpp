// Gives each tensor of a llama.cpp model the type that `llama-quantize` gives it.
#pragma once

#include "statedict/save.hpp"

namespace statedict::detail {

/// The step that `outtype` and `imatrix` stand for. Throws `ErrorKind::invalid_argument`.
Transform mixing(const SaveOptions& options);

}  // namespace statedict::detail
