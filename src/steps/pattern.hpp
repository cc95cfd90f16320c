// A user's regular expression. RE2 takes linear time on any pattern and any name.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace re2 {
class RE2;
}

namespace statedict::detail {

class Pattern {
 public:
  /// Throws `ErrorKind::invalid_argument`.
  explicit Pattern(const std::string& text);

  /// Whether it matches anywhere in `name`.
  [[nodiscard]] bool matches(std::string_view name) const;

 private:
  friend class Substitution;
  std::shared_ptr<const re2::RE2> regex_;
};

/// Replaces every match. `$1`, `${1}`, `${name}`, `\1` and `\g<name>` stand for groups, and `$$`
/// and
/// `\\` for themselves.
class Substitution {
 public:
  /// Throws `ErrorKind::invalid_argument` for a group that the pattern lacks.
  Substitution(Pattern pattern, std::string_view replacement);

  [[nodiscard]] std::string apply(std::string_view name) const;

 private:
  struct Part {
    std::string text;
    int group = -1;  // What follows the text, if anything.
  };
  Pattern pattern_;
  std::vector<Part> parts_;
};

}  // namespace statedict::detail
