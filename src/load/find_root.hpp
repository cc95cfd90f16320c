// Plans a load: it finds the root, and takes the file's items through to a match with the model.
#pragma once

#include <string>
#include <vector>

#include "load/match.hpp"
#include "statedict/load.hpp"

namespace statedict::detail {

/// The plan for loading from one root.
struct LoadPlan {
  const Branch* root = nullptr;  ///< Null for the checkpoint's own root.
  Items items = {};
  Match match = {};
  std::vector<std::string> idle_rules = {};
  std::vector<std::string> notes = {};
};

/// Plans from the root of `names`, or searches for another where `options` allow and that one
/// fails. The result points into `names`. Throws `ErrorKind::mismatch` if several roots would do.
LoadPlan plan_load(const Field& model, const Names& names, const LoadOptions& options);

}  // namespace statedict::detail
