// A comparison for the command, which need not keep what it will not print.
#pragma once

#include <string>
#include <vector>

#include "statedict/compare.hpp"

namespace statedict::detail {

struct Findings {
  Comparison comparison;
  std::size_t names = 0;           ///< That were compared, kept or not.
  std::vector<std::string> notes;  ///< Of the patterns that match nothing.
};

/// Without `keeps_all`, plain values that are equal are left out of the comparison, but for one.
Findings find_differences(const Field& actual, const Field& expected, const CompareOptions& options,
                          bool keeps_all);

/// What differs, to follow a name: one line, and indented ones with the details.
std::string difference_text(const Difference& difference);
/// A layer's name, in which the model itself has one.
std::string layer_text(const std::string& layer);
/// A bar for the error of each of the first `most` values.
std::string ranking_text(const Comparison& comparison, std::size_t most);

/// `Comparison::text`, for a comparison of that many names.
std::string comparison_text(const Comparison& comparison, std::size_t names, std::size_t most);

}  // namespace statedict::detail
