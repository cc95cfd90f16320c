// A setting of PEFT's such as `rank_pattern`: a dict whose keys are patterns for the ends of
// modules' names. It may have a key for every module, so keys that are plain names are looked up.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "items/pattern.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

class ModulePatterns {
 public:
  /// `dict` must outlive this. It may be null or None.
  explicit ModulePatterns(const Value* dict);

  /// The value of the first key that matches. Null if none does.
  [[nodiscard]] const Value* find(const std::string& module) const;

 private:
  struct Name {
    std::string text;  ///< With a NUL for each dot that is not escaped, and so matches anything.
    bool is_anchored;
    std::size_t position;
  };

  std::vector<const Value*> values_;
  std::unordered_multimap<std::string, Name> names_;
  std::vector<std::pair<Pattern, std::size_t>> patterns_;
};

}  // namespace statedict::detail
