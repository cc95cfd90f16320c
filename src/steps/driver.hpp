// The one place that runs steps, for load, save, compare, publish and `transformed`.
#pragma once

#include <optional>
#include <span>

#include "steps/rules.hpp"
#include "steps/select.hpp"

namespace statedict::detail {

/// Runs the steps in order, and keeps the config and the metadata true to the tensors. Throws
/// `ErrorKind::mismatch` for a step that does not suit a tensor.
void run_steps(Draft& draft, std::span<const Transform> steps, const RuleContext& context);

/// The steps that options stand for, in their order. `spared` are patterns that `precision` spares.
std::vector<Transform> steps_of(const Selection& selection, std::span<const Transform> transforms,
                                std::optional<DType> precision, const Strings& spared = {});

/// What those steps make of `source`, for a caller that has no model.
Checkpoint select(const Checkpoint& source, const Selection& selection,
                  std::span<const Transform> transforms = {}, std::optional<DType> precision = {},
                  const TransferOptions& options = {}, Purpose purpose = Purpose::load);

}  // namespace statedict::detail
