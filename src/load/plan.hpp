// Takes a file's items through the steps to a match with the model.
#pragma once

#include <string>
#include <vector>

#include "load/match.hpp"
#include "statedict/load.hpp"
#include "steps/rules.hpp"

namespace statedict::detail {

/// The plan for loading from one root.
struct LoadPlan {
  const Branch* root = nullptr;  ///< Null for the checkpoint's own root.
  Items items = {};
  Match match = {};
  std::vector<std::string> idle_rules = {};
  std::vector<std::string> notes = {};
};

/// `items` came from the names of `root`, without the first `prefix_length` bytes of each name.
LoadPlan plan_from(const Field& model, const Checkpoint& root, Items items,
                   const LoadOptions& options, RuleResults& results, std::size_t prefix_length = 0);

}  // namespace statedict::detail
