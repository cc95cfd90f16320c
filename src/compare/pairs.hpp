// Pairs the values of two checkpoints by name.
#pragma once

#include <functional>
#include <string_view>

#include "steps/select.hpp"

namespace statedict::detail {

/// Transforms that either side may get.
struct SideRules {
  /// Throws `ErrorKind::mismatch` if they do not suit that side. Null if there are none.
  std::function<void(Items& items, bool is_actual, std::vector<std::string>& notes)> apply = {};
  bool prefers_actual = true;
};

/// Either value is null if only the other side has the name. They last only for the call.
using VisitPair =
    std::function<void(std::string_view name, const Value* actual, const Value* expected)>;

/// Visits the selected values, in the order of `expected`, and then those that only `actual` has.
/// The selection applies as `CompareOptions` says. Returns the notes of the patterns that match
/// nothing on either side, and those of the transforms.
std::vector<std::string> pair_by_name(const Checkpoint& actual, const Checkpoint& expected,
                                      const Selection& selection, const SideRules& rules,
                                      const VisitPair& visit);

}  // namespace statedict::detail
