// Averages checkpoints, as for a model soup or the last steps of a run.
#pragma once

#include <vector>

#include "statedict/checkpoint.hpp"

namespace statedict {

/// The mean of each floating-point tensor, computed when it is read. `weights` has one for each
/// checkpoint, or none for equal ones, and is divided by its sum. Integers, step counters and plain
/// values come from the last checkpoint. Throws `ErrorKind::mismatch`, which lists the tensors
/// whose names or shapes differ.
[[nodiscard]] STATEDICT_API Checkpoint average(const std::vector<Checkpoint>& checkpoints,
                                               const std::vector<double>& weights = {});

}  // namespace statedict
