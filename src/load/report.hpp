// Says what a plan found: as a report, or as one error that lists every problem.
#pragma once

#include <span>

#include "load/find_root.hpp"
#include "statedict/load.hpp"

namespace statedict::detail {

/// All of the report but `applied` and the values out of range. Throws `ErrorKind::mismatch` if the
/// plan has problems that `options` do not allow.
LoadReport review(const LoadPlan& plan, const LoadOptions& options);

/// Throws an error with a count and one line for each of the first problems.
[[noreturn]] void fail_with(ErrorKind kind, std::span<const Problem> problems);

}  // namespace statedict::detail
