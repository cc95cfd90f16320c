#include "load/suggest.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/nearest.hpp"
#include "base/text.hpp"

namespace statedict::detail {
namespace {

std::string without_digits(std::string_view name) {
  std::string text(name);
  std::erase_if(text, [](char letter) { return letter >= '0' && letter <= '9'; });
  return text;
}

std::string suggest_prefix(std::string_view name, const Item& item) {
  if (std::string_view prefix = extra_prefix(item.name, name); !prefix.empty()) {
    prefix.remove_suffix(1);
    return fmt::format("; the file has {}: set top_level_key = \"{}\"?", printable(item.name),
                       printable(prefix));
  }
  const std::string_view prefix = extra_prefix(name, item.name);
  if (prefix.empty()) return {};
  return fmt::format("; the file has {}: remap \"^\" to \"{}\"?", printable(item.name),
                     printable(prefix));
}

}  // namespace

std::string suggest(std::string_view name, const Accepted& shape,
                    std::span<const Item* const> candidates) {
  const auto same_shape = [&](const Item& item) {
    return shape && accepts(shape, item.tensor->shape);
  };
  for (const Item* item : candidates) {
    std::string hint = !shape || same_shape(*item) ? suggest_prefix(name, *item) : "";
    if (!hint.empty()) return hint;
  }

  // A known shape is strong evidence. Without it, the names must be close.
  const bool exact = shape && std::ranges::count(*shape, kAnyExtent) == 0;
  const Item* best = nullptr;
  std::pair<bool, std::size_t> best_score;
  for (const Item* item : candidates.first(std::min(candidates.size(), kMostCompared))) {
    const std::pair score(!(exact && same_shape(*item)), edit_distance(name, item->name));
    if (score.first && 2 * score.second > name.size()) continue;
    if (best == nullptr || score < best_score) std::tie(best, best_score) = std::pair(item, score);
  }
  if (best == nullptr) return {};
  const bool renumbered = without_digits(name) == without_digits(best->name) &&
                          name.find_first_of("0123456789") == name.find('.') + 1;
  return fmt::format("; the unused {} has {} shape {}{}", printable(best->name),
                     best_score.first ? "a similar name, and the" : "the same",
                     shape_text(best->tensor->shape), renumbered ? ": set compact_indices?" : "");
}

}  // namespace statedict::detail
