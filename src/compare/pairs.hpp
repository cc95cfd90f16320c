// Pairs the values of two checkpoints by name.
#pragma once

#include <functional>
#include <string_view>

#include "llama/translation.hpp"
#include "steps/draft.hpp"
#include "steps/select.hpp"

namespace statedict::detail {

/// The steps of a comparison, which change one side.
struct SideSteps {
  std::span<const Transform> transforms = {};
  /// Runs steps on one side.
  std::function<void(Draft& draft, std::span<const Transform> steps, bool is_actual)> run = {};
  /// Whether `actual` is a model and `expected` a file, which is then changed as a load changes it.
  bool is_like_a_load = false;
};

/// What is known once a llama.cpp model and its source have been brought to one form.
struct Alignment {
  bool is_aligned = false;
  bool is_file_actual = true;
  bool has_importance = false;  ///< Whether the file was quantized with an importance matrix.
  std::vector<Disagreement> disagreements = {};
};

/// Either value is null if only the other side has the name. They last only for the call.
using VisitPair =
    std::function<void(std::string_view name, const Value* actual, const Value* expected)>;

/// Visits the selected values, in the order of `expected`, and then those that only `actual` has.
/// The selection applies as `CompareOptions` says. Returns the notes of the patterns that match
/// nothing on either side, and those of the transforms. `alignment` is set before the first visit.
std::vector<std::string> pair_by_name(const Checkpoint& actual, const Checkpoint& expected,
                                      const Selection& selection, const SideSteps& steps,
                                      const VisitPair& visit, Alignment& alignment);

}  // namespace statedict::detail
