// Matches one of transformers' conversions against a weight's name, as that library does.
#pragma once

#include <memory>

#include "hf/transformers/model_class.hpp"

namespace statedict::detail {

class Renaming {
 public:
  /// `prefix` is the class's.
  Renaming(const Conversion& conversion, const std::string& prefix);

  struct Result {
    std::size_t source;              ///< Which of the rule's patterns matched.
    std::vector<std::string> names;  ///< One for each of its targets.
  };
  [[nodiscard]] std::optional<Result> apply(std::string_view name) const;

  [[nodiscard]] std::size_t source_count() const { return sources_.size(); }
  /// What it does with the values. Empty if it only renames.
  [[nodiscard]] const std::vector<Settings>& steps() const { return steps_; }

 private:
  struct Source;

  std::vector<std::string> scopes_;  // The first that a name starts with counts.
  std::vector<std::shared_ptr<const Source>> sources_;
  std::vector<std::string> targets_;
  std::vector<Settings> steps_;
};

}  // namespace statedict::detail
