// What TorchScript archives, which LibTorch's `torch::save` writes too, have beyond a pickle.
#pragma once

#include <span>

#include "tree/value.hpp"

namespace statedict::detail {

/// `module` with one more attribute, `CONSTANTS`, whose items `c0`, `c1` and so on are named as in
/// the archive's code. A null constant is left out.
const Value* with_constants(const Value* module, std::span<const Value* const> constants,
                            Tree& tree);

/// If `root` is an optimizer that LibTorch saved, what Python's `state_dict()` would be for it;
/// otherwise `root`.
const Value* with_python_optimizer_layout(const Value* root, Tree& tree);

}  // namespace statedict::detail
