#include "steps/inverse_rename.hpp"

#include <algorithm>
#include <cctype>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kPatternSigns = R"(\^$.|?*+()[]{})";
constexpr std::string_view kDigits = R"(\d+)";

// Literal text, or else a group or a bare run of digits, which has the number 0.
struct PatternToken {
  std::string text;
  int group = -1;
};

// The length of the group that `rest` starts with. RE2 has checked that it is closed.
std::size_t group_length(std::string_view rest) {
  std::size_t depth = 0;
  std::size_t class_start = 0;
  for (std::size_t at = 0; at < rest.size(); ++at) {
    if (rest[at] == '\\') {
      ++at;
    } else if (class_start != 0) {
      if (rest[at] == ']' && at > class_start) class_start = 0;
    } else if (rest[at] == '[') {
      class_start = at + (rest.substr(at).starts_with("[^") ? 2 : 1);
    } else if (rest[at] == '(') {
      ++depth;
    } else if (rest[at] == ')' && --depth == 0) {
      return at + 1;
    }
  }
  return rest.size();
}

// `rest` has no anchors.
std::vector<PatternToken> tokens_of(std::string_view rest) {
  std::vector<PatternToken> tokens;
  for (int group = 1; !rest.empty();) {
    const bool captures = rest[0] == '(' && (!rest.starts_with("(?") || rest.starts_with("(?P<") ||
                                             rest.starts_with("(?<"));
    std::size_t length = 1;
    if (captures) {
      length = group_length(rest);
      tokens.push_back({std::string(rest.substr(0, length)), group});
      group += Pattern(tokens.back().text).group_count();
    } else if (rest.starts_with(kDigits)) {
      length = kDigits.size();
      tokens.push_back({std::string(kDigits), 0});
    } else if (rest[0] == '\\' && rest.size() > 1 && std::ispunct(rest[1] & 0x7f) != 0) {
      length = 2;
      tokens.push_back({{rest[1]}});
    } else if (kPatternSigns.find(rest[0]) == std::string_view::npos) {
      tokens.push_back({{rest[0]}});
    } else {
      fail(ErrorKind::invalid_argument,
           "from '{}' on, its pattern is neither literal text nor a group{}", printable(rest),
           rest[0] == '.' ? R"( (a dot is \.))" : "");
    }
    rest.remove_prefix(length);
  }
  return tokens;
}

std::string escaped(std::string_view text, std::string_view signs, bool by_doubling) {
  std::string out;
  for (const char letter : text) {
    if (signs.find(letter) != std::string_view::npos) out += by_doubling ? letter : '\\';
    out += letter;
  }
  return out;
}

std::string as_replacement(std::string_view text) { return escaped(text, "$\\", true); }

// Removes a final $ that is not escaped.
bool take_end_anchor(std::string_view& pattern) {
  if (!pattern.ends_with('$')) return false;
  const std::string_view before = pattern.substr(0, pattern.size() - 1);
  if ((before.size() - (before.find_last_not_of('\\') + 1)) % 2 == 1) return false;
  pattern = before;
  return true;
}

}  // namespace

InverseRename::InverseRename(const std::string& pattern, const std::string& replacement,
                             Index index)
    : old_pattern_(pattern) {
  std::string_view body = pattern;
  const bool has_start = body.starts_with('^');
  body.remove_prefix(has_start ? 1 : 0);
  const bool has_end = take_end_anchor(body);
  const std::vector<PatternToken> tokens = tokens_of(body);

  int next = 1;
  const Substitution substitution(old_pattern_, replacement);
  for (const auto& [text, group] : substitution.parts()) {
    std::string_view rest = text;
    for (std::size_t at = 0;
         index == Index::added && (at = rest.find(kIndexMark)) != std::string_view::npos;
         rest.remove_prefix(at + kIndexMark.size())) {
      pattern_.append(escaped(rest.substr(0, at), kPatternSigns, false)).append(kDigits);
    }
    pattern_ += escaped(rest, kPatternSigns, false);
    if (group < 0) continue;
    const auto token = std::ranges::find(tokens, group, &PatternToken::group);
    if (group == 0 || token == tokens.end() || !new_groups_.emplace(group, next).second)
      fail(ErrorKind::invalid_argument,
           "its new name must use each outer group of its pattern once");
    pattern_ += token->text;
    next += Pattern(token->text).group_count();
  }
  if (pattern_.empty() && !has_start && !has_end)
    fail(ErrorKind::invalid_argument, "nothing shows where the text was that it removes");
  pattern_ = (has_start ? "^" : "") + pattern_ + (has_end ? "$" : "");

  int dropped = 0;
  for (const auto& [text, group] : tokens) {
    if (group < 0) {
      original_ += as_replacement(text);
    } else if (new_groups_.contains(group)) {
      original_ += reference_to(group);
    } else {
      original_ += kIndexMark;
      ++dropped;
    }
  }
  if (dropped != (index == Index::dropped ? 1 : 0)) {
    fail(ErrorKind::invalid_argument, "{}",
         dropped == 0 ? R"(its pattern does not show the index, as \d+ would)"
                      : "its new name drops a part of the old one");
  }
}

std::string InverseRename::translated(const std::string& replacement) const {
  std::string out;
  const Substitution substitution(old_pattern_, replacement);
  for (const auto& [text, group] : substitution.parts())
    out += as_replacement(text) + (group < 0 ? "" : reference_to(group));
  return out;
}

std::string InverseRename::reference_to(int old_group) const {
  const auto found = new_groups_.find(old_group);
  if (found == new_groups_.end())
    fail(ErrorKind::invalid_argument, "its names do not all use the same groups");
  return fmt::format("${{{}}}", found->second);
}

}  // namespace statedict::detail
