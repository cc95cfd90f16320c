// Turns a rename around, if its pattern is only literal text and groups.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "items/pattern.hpp"

namespace statedict::detail {

/// In a name that `unstack` gives, this stands for the index.
inline constexpr std::string_view kIndexMark = "{}";

class InverseRename {
 public:
  /// What a rename does with the number that tells the tensors of a stack apart.
  enum class Index { none, dropped, added };

  /// Throws `ErrorKind::invalid_argument`, which says why there is no inverse.
  InverseRename(const std::string& pattern, const std::string& replacement,
                Index index = Index::none);

  /// Matches what the rename gave.
  [[nodiscard]] const std::string& pattern() const { return pattern_; }
  /// The replacement that gives the old name back.
  [[nodiscard]] const std::string& original() const { return original_; }
  /// Another replacement for the old pattern, as one for the new.
  [[nodiscard]] std::string translated(const std::string& replacement) const;

 private:
  [[nodiscard]] std::string reference_to(int old_group) const;

  Pattern old_pattern_;
  std::string pattern_;
  std::string original_;
  std::map<int, int> new_groups_;  // By the old numbers.
};

}  // namespace statedict::detail
