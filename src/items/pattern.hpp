// A user's regular expression. RE2 takes linear time on any pattern and any name.
#pragma once

#include <memory>
#include <optional>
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
  [[nodiscard]] int group_count() const;

 private:
  friend class Substitution;
  std::shared_ptr<const re2::RE2> regex_;
};

/// Replaces every match. `$1`, `${1}`, `${name}`, `\1` and `\g<name>` stand for groups. A doubled
/// dollar sign or backslash stands for itself.
class Substitution {
 public:
  /// Throws `ErrorKind::invalid_argument` for a group that the pattern lacks.
  Substitution(Pattern pattern, std::string_view replacement);

  struct Part {
    std::string text;
    int group = -1;  ///< What follows the text, if anything.
  };

  /// With `only`, it replaces just the match of that index.
  [[nodiscard]] std::string apply(std::string_view name,
                                  std::optional<std::size_t> only = {}) const;
  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }

 private:
  Pattern pattern_;
  std::vector<Part> parts_;
};

}  // namespace statedict::detail
