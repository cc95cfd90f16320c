#include "load/suggest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/text.hpp"

namespace statedict::detail {
namespace {

// Edit distance is quadratic, so it sees only the ends of names and only so many of them.
constexpr std::size_t kComparedBytes = 64;
constexpr std::size_t kMostCompared = 2000;

std::size_t edit_distance(std::string_view a, std::string_view b) {
  a.remove_prefix(a.size() - std::min(a.size(), kComparedBytes));
  b.remove_prefix(b.size() - std::min(b.size(), kComparedBytes));
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

// The "model." by which "model.fc.bias" is longer than "fc.bias", or nothing.
std::string_view extra_prefix(std::string_view longer, std::string_view shorter) {
  if (longer.size() <= shorter.size() || !longer.ends_with(shorter)) return {};
  const std::string_view prefix = longer.substr(0, longer.size() - shorter.size());
  return prefix.back() == '.' ? prefix : std::string_view();
}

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

std::optional<std::string_view> nearest_name(std::string_view name,
                                             std::span<const std::string_view> candidates) {
  for (const std::string_view candidate : candidates) {
    if (!extra_prefix(candidate, name).empty()) return candidate;
  }
  std::optional<std::string_view> best;
  std::size_t least = name.size() / 2 + 1;
  for (const std::string_view candidate :
       candidates.first(std::min(candidates.size(), kMostCompared))) {
    const std::size_t distance = edit_distance(name, candidate);
    if (distance < least) std::tie(best, least) = std::pair(candidate, distance);
  }
  return best;
}

}  // namespace statedict::detail
