#include "base/nearest.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <vector>

namespace statedict::detail {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  constexpr std::size_t kComparedBytes = 64;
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

std::string_view extra_prefix(std::string_view longer, std::string_view shorter) {
  if (longer.size() <= shorter.size() || !longer.ends_with(shorter)) return {};
  const std::string_view prefix = longer.substr(0, longer.size() - shorter.size());
  return prefix.back() == '.' ? prefix : std::string_view();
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
