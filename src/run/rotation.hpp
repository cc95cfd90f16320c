// Which of a run's steps stay.
#pragma once

#include "run/step_files.hpp"

namespace statedict::detail {

/// The newest of the steps that have the fewest values that are not finite. A mask of infinities
/// is in every step, so it does not count against any.
std::optional<std::uint64_t> last_finite_step(StepFiles& files);

/// Removes the others. Only an intact step counts toward `keep`.
void rotate(StepFiles& files, const CheckpointFolderOptions& options);

}  // namespace statedict::detail
