#include "items/pattern.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::detail {
namespace {

// Older RE2 knows only Python's spelling of a named group.
std::string with_python_groups(std::string text) {
  for (std::size_t at = 0; at + 3 < text.size(); ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text.compare(at, 3, "(?<") == 0 && text[at + 3] != '=' && text[at + 3] != '!') {
      text.insert(at + 2, "P");
    }
  }
  return text;
}

// Takes a reference to a group off the front of `rest`, and returns the group's name or number.
std::optional<std::string_view> take_reference(std::string_view& rest) {
  if (rest[0] != '$' && rest[0] != '\\') return std::nullopt;
  std::size_t begin = 1;
  std::size_t end = std::min(rest.find_first_not_of("0123456789", 1), rest.size());
  std::size_t next = end;
  if (rest.starts_with("${") || rest.starts_with("\\g<")) {
    begin = rest[0] == '$' ? 2 : 3;
    end = rest.find(rest[0] == '$' ? '}' : '>');
    if (end == std::string_view::npos) {
      fail(ErrorKind::invalid_argument, "'{}' in a replacement is not closed", printable(rest));
    }
    next = end + 1;
  } else if (end == 1 && rest[0] == '$' && rest.size() > 1 && std::isalpha(rest[1] & 0x7f) != 0) {
    fail(ErrorKind::invalid_argument,
         "in '{}', write ${{name}} for a group or $$ for a dollar sign", printable(rest));
  } else if (end == 1) {
    return std::nullopt;
  }
  const std::string_view reference = rest.substr(begin, end - begin);
  rest.remove_prefix(next);
  return reference;
}

int group_number(const RE2& regex, std::string_view reference) {
  const std::optional<std::uint64_t> number = parse_index(reference);
  if (number && *number <= static_cast<std::uint64_t>(regex.NumberOfCapturingGroups())) {
    return static_cast<int>(*number);
  }
  const auto named = regex.NamedCapturingGroups().find(std::string(reference));
  if (named == regex.NamedCapturingGroups().end()) {
    fail(ErrorKind::invalid_argument, "the pattern '{}' has no group '{}' for its replacement",
         printable(regex.pattern()), printable(reference));
  }
  return named->second;
}

re2::StringPiece piece(std::string_view text) { return {text.data(), text.size()}; }

}  // namespace

Pattern::Pattern(const std::string& text) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_dot_nl(true);  // A name is one unit, even if it holds a line break.
  regex_ = std::make_shared<RE2>(with_python_groups(text), options);
  if (!regex_->ok()) {
    fail(ErrorKind::invalid_argument, "the pattern '{}' is not a valid RE2 expression: {}{}",
         printable(text), printable(regex_->error()),
         text.starts_with('*') ? "; write .* where a glob has *" : "");
  }
}

bool Pattern::matches(std::string_view name) const {
  return RE2::PartialMatch(piece(name), *regex_);
}

int Pattern::group_count() const { return regex_->NumberOfCapturingGroups(); }

Substitution::Substitution(Pattern pattern, std::string_view replacement)
    : pattern_(std::move(pattern)), parts_(1) {
  while (!replacement.empty()) {
    if (const std::optional<std::string_view> reference = take_reference(replacement)) {
      parts_.back().group = group_number(*pattern_.regex_, *reference);
      parts_.emplace_back();
      continue;
    }
    const bool escaped = replacement.starts_with("$$") || replacement.starts_with("\\\\") ||
                         replacement.starts_with("\\.");
    parts_.back().text += replacement[escaped ? 1 : 0];
    replacement.remove_prefix(escaped ? 2 : 1);
  }
}

std::string Substitution::apply(std::string_view name, std::optional<std::size_t> only) const {
  const RE2& regex = *pattern_.regex_;
  std::vector<re2::StringPiece> groups(1 + regex.NumberOfCapturingGroups());
  const re2::StringPiece text = piece(name.empty() ? "" : name);
  std::string out;
  std::size_t copied = 0;
  bool replaced = false;
  std::size_t index = 0;
  for (std::size_t from = 0; from <= name.size();) {
    if (!regex.Match(text, from, name.size(), RE2::UNANCHORED, groups.data(),
                     static_cast<int>(groups.size()))) {
      break;
    }
    const auto begin = static_cast<std::size_t>(groups[0].data() - text.data());
    const std::size_t end = begin + groups[0].size();
    from = end > begin ? end : end + std::max<std::size_t>(utf8_length(name.substr(end)), 1);
    // An empty match right after another is not one more, so "(.*)" replaces a name once.
    if ((replaced && end == copied) || (only && *only != index++)) continue;
    out += name.substr(copied, begin - copied);
    for (const Part& part : parts_) {
      out += part.text;
      if (part.group >= 0) out.append(groups[part.group].begin(), groups[part.group].end());
    }
    copied = end;
    replaced = true;
  }
  return out += name.substr(copied);
}

}  // namespace statedict::detail
