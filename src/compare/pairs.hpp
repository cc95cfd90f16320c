// Pairs the values of two checkpoints by name.
#pragma once

#include <functional>
#include <string_view>

#include "rules/select.hpp"

namespace statedict::detail {

/// Either value is null if only the other side has the name.
using VisitPair =
    std::function<void(std::string_view name, const Value* actual, const Value* expected)>;

/// Visits the selected values, in the order of `expected`, and then those that only `actual` has.
/// The selection applies as `CompareOptions` says. Returns the notes of the patterns that match
/// nothing on either side.
std::vector<std::string> pair_by_name(const Checkpoint& actual, const Checkpoint& expected,
                                      const Selection& selection, const VisitPair& visit);

}  // namespace statedict::detail
