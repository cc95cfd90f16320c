// A list of steps as JSON, which means the same in C++, C, Python and the command.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "statedict/transform.hpp"

namespace statedict {

namespace detail {
struct RecipeSteps;
}

/// `{"steps": [{"step": "transpose", "tensors": "fc\\.weight$"}, ...]}`. A step has the name of a
/// function of `statedict::transform`, and that function's parameters. It is immutable.
class STATEDICT_API Recipe {
 public:
  /// Throws `ErrorKind::invalid_argument` for an unknown step or parameter, with its place and the
  /// nearest name. Files that a step names are opened now.
  explicit Recipe(std::string_view json_text);

  /// Its steps, for the `transforms` of an option.
  [[nodiscard]] std::vector<Transform> transforms() const;

  /// The recipe that undoes these steps, last first. Throws `ErrorKind::invalid_argument`, which
  /// names a step that cannot be undone and has no `"inverse"` of its own.
  [[nodiscard]] Recipe reversed() const;

 private:
  friend struct detail::RecipeSteps;
  explicit Recipe(std::shared_ptr<const detail::RecipeSteps> steps) : steps_(std::move(steps)) {}

  std::shared_ptr<const detail::RecipeSteps> steps_;
};

}  // namespace statedict
