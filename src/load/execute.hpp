// Carries out a match, all or nothing.
#pragma once

#include "load/match.hpp"
#include "statedict/load.hpp"

namespace statedict::detail {

/// What a feature has changed about one assignment.
struct Override {
  TensorPtr values = {};    ///< What is written in place of the assignment's tensor.
  bool is_written = false;  ///< The field has its values already.
};

/// The first pass builds empty fields aside and checks whatever needs the bytes. The second writes
/// sized fields, and then what was built is moved in. `root` serves the fields that load a subtree
/// by themselves. `overrides` is empty, or has one for each assignment. Adds to the report's
/// `applied`, `errors`, `overflowed` and `underflowed`.
void execute(Match& match, std::span<const Override> overrides, const Checkpoint& root,
             const LoadOptions& options, LoadReport& report,
             const std::function<void()>& before_writing = {});

}  // namespace statedict::detail
