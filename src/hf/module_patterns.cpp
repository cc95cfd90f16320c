#include "hf/module_patterns.hpp"

#include <algorithm>
#include <cctype>
#include <optional>

#include "tree/names.hpp"

namespace statedict::detail {
namespace {

// Nullopt unless the pattern is a name, in which dots may be escaped.
std::optional<std::string> plain_name_of(std::string_view pattern) {
  std::string name;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern.substr(at).starts_with("\\.")) {
      name += pattern[++at];
    } else if (pattern[at] == '.' || pattern[at] == '_' ||
               std::isalnum(static_cast<unsigned char>(pattern[at])) != 0) {
      name += pattern[at] == '.' ? '\0' : pattern[at];
    } else {
      return std::nullopt;
    }
  }
  return name;
}

// A dot in a key stands for one of the signs that part a name.
std::string without_separators(std::string name) {
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '.');
  return name;
}

}  // namespace

ModulePatterns::ModulePatterns(const Value* dict) {
  for (const Child& child : dict != nullptr ? children(*dict) : std::vector<Child>()) {
    std::string_view key = child.segment;
    const bool is_anchored = key.starts_with('^');
    key.remove_prefix(is_anchored ? 1 : 0);
    key.remove_suffix(key.ends_with('$') ? 1 : 0);
    if (const std::optional<std::string> name = plain_name_of(key)) {
      names_.emplace(without_separators(*name), Name{*name, is_anchored, values_.size()});
    } else {
      patterns_.emplace_back(Pattern("^(.*\\.)?(" + child.segment + ")$"), values_.size());
    }
    values_.push_back(child.value);
  }
}

const Value* ModulePatterns::find(const std::string& module) const {
  std::size_t first = values_.size();
  for (std::size_t begin = 0; !names_.empty();) {
    const std::string end = module.substr(begin);
    const auto fits = [](char key, char letter) { return key == '\0' || key == letter; };
    for (auto [found, last] = names_.equal_range(without_separators(end)); found != last; ++found) {
      const Name& name = found->second;
      if ((begin == 0 || !name.is_anchored) && std::ranges::equal(name.text, end, fits))
        first = std::min(first, name.position);
    }
    begin = module.find('.', begin) + 1;
    if (begin == 0) break;
  }
  for (const auto& [pattern, position] : patterns_) {
    if (position < first && pattern.matches(module)) first = position;
  }
  return first < values_.size() ? values_[first] : nullptr;
}

}  // namespace statedict::detail
