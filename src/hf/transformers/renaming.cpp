#include "hf/transformers/renaming.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/fail.hpp"

namespace statedict::detail {

struct Renaming::Source {
  struct Found {
    std::size_t begin;
    std::string_view text;
    std::string_view group;
  };

  Source(const std::string& text, const Settings& around)
      : length(text.size()), pattern(with_boundary(text, around), RE2::Latin1) {
    if (around["not_after"].is_true())
      not_after.emplace(fmt::format("(?:{})$", around.text("not_after")), RE2::Latin1);
    if (around["not_before"].is_true())
      not_before.emplace(fmt::format("^(?:{})", around.text("not_before")), RE2::Latin1);
  }

  // A pattern that ends in a letter ends where a word does. The empty group stands in for a missing
  // one.
  static std::string with_boundary(const std::string& text, const Settings& around) {
    const bool ends_word = !around["not_before"].is_true() &&
                           std::isalnum(static_cast<unsigned char>(text.back())) != 0;
    return fmt::format("({})(){}", text, ends_word ? R"((?:\W|$))" : "");
  }

  [[nodiscard]] std::optional<Found> find(std::string_view name) const {
    const re2::StringPiece whole(name.data(), name.size());
    std::array<re2::StringPiece, 3> parts;
    for (std::size_t from = 0;
         from <= name.size() &&
         pattern.Match(whole, from, name.size(), RE2::UNANCHORED, parts.data(), parts.size());) {
      const auto begin = static_cast<std::size_t>(parts[1].data() - name.data());
      const bool is_barred =
          (not_after && RE2::PartialMatch(whole.substr(0, begin), *not_after)) ||
          (not_before && RE2::PartialMatch(whole.substr(begin + parts[1].size()), *not_before));
      if (!is_barred)
        return Found{
            begin, name.substr(begin, parts[1].size()), {parts[2].data(), parts[2].size()}};
      from = begin + 1;
    }
    return std::nullopt;
  }

  std::size_t length;
  RE2 pattern;
  std::optional<RE2> not_after;
  std::optional<RE2> not_before;
};

Renaming::Renaming(const Conversion& conversion, const std::string& prefix)
    : scopes_{""},
      targets_(conversion.rule.texts("to")),
      steps_(conversion.rule["steps"].elements()) {
  if (conversion.scope) {
    const std::string scope = conversion.scope->empty() ? "" : *conversion.scope + '.';
    scopes_ = {prefix + scope, scope};
  }
  for (const Settings& source : conversion.rule["from"].elements()) {
    const Settings pattern = source["pattern"].is_set() ? source["pattern"] : source;
    sources_.push_back(std::make_shared<Source>(std::string(pattern.as_text()), source));
  }
}

std::optional<Renaming::Result> Renaming::apply(std::string_view name) const {
  // Matching is quadratic at worst, and no class has such a weight.
  constexpr std::size_t kLongestName = 1024;
  const auto scope =
      std::ranges::find_if(scopes_, [&](const std::string& one) { return name.starts_with(one); });
  if (scope == scopes_.end() || name.size() > kLongestName) return std::nullopt;
  name.remove_prefix(scope->size());

  // The leftmost match counts, and of those that of the longest pattern.
  std::optional<Source::Found> best;
  Result result{};
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    const std::optional<Source::Found> found = sources_[i]->find(name);
    if (!found || (best && std::pair(best->begin, sources_[i]->length) <=
                               std::pair(found->begin, sources_[result.source]->length)))
      continue;
    best = found;
    result.source = i;
  }
  if (!best) return std::nullopt;
  for (std::string target : targets_) {
    if (const std::size_t at = target.find("\\1"); at != std::string::npos)
      target.replace(at, 2, best->group);
    result.names.push_back(
        *scope + std::string(name).replace(name.find(best->text), best->text.size(), target));
  }
  return result;
}

}  // namespace statedict::detail
