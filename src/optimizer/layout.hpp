// The keys of `torch.optim`'s `state_dict()`, and where a run keeps one.
#pragma once

#include "statedict/load.hpp"

namespace statedict::detail {

inline constexpr const char* kStateKey = "state";
inline constexpr const char* kGroupsKey = "param_groups";
inline constexpr const char* kParametersKey = "params";
inline constexpr const char* kNamesKey = "param_names";
inline constexpr const char* kStepKey = "step";
/// Ours, for a count that no parameter's step gives. Python ignores it.
inline constexpr const char* kStepsKey = "steps";

/// `source` if it is an optimizer's state, or else the only one below it, unless `options` name the
/// root. Throws `ErrorKind::mismatch`.
Checkpoint find_optimizer(const Checkpoint& source, const LoadOptions& options);

}  // namespace statedict::detail
