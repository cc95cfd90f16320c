// Rounds floating-point tensors, and spares those that rounding would ruin.
#pragma once

#include <optional>

#include "steps/rules.hpp"

namespace statedict::detail {

/// The step that the options `precision` and `keep_precision` stand for.
Transform rounding(std::optional<DType> precision, Strings spared);

/// The same for the items of a load that has no draft. They need no leaves.
void round_items(Items& items, DType precision);

}  // namespace statedict::detail
