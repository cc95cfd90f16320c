// Finds where a model holds the tensors that deltas change, so that they can be patched there.
#pragma once

#include "formats/delta/delta_tensor.hpp"
#include "load/match.hpp"

namespace statedict::detail {

/// One copy of a published tensor in the model. Steps may have cut it up, joined it with others or
/// reordered its axes, and a field may hold it in a wider type.
struct Replica {
  struct Run {
    std::int64_t first;  ///< Among the published tensor's row-major elements.
    Buffer place;        ///< With its axes in that order.
  };

  std::string name;
  std::shared_ptr<const DeltaTensor> delta;
  Chunking chunks;
  std::vector<Run> runs = {};  ///< In order, and without gaps.
};

struct PatchPlan {
  std::vector<Replica> replicas;
  /// For each assignment, the replica of each piece of its tensor that is part of one.
  std::vector<std::vector<std::size_t>> parts;
};

PatchPlan plan_patches(const Match& match);

}  // namespace statedict::detail
