// Collects, for a report, the values that their floating type could not hold.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "transfer/kernels.hpp"

namespace statedict::detail {

/// How many there were in each tensor that had any.
struct OutOfRange {
  std::map<std::string, std::uint64_t> overflowed;
  std::map<std::string, std::uint64_t> underflowed;

  void add(std::string_view name, const Losses& losses) {
    if (losses.overflowed > 0) overflowed[std::string(name)] += losses.overflowed;
    if (losses.underflowed > 0) underflowed[std::string(name)] += losses.underflowed;
  }

  /// `report` is anything that has the same two members.
  template <class Report>
  void add_to(Report& report) const {
    report.overflowed.insert(overflowed.begin(), overflowed.end());
    report.underflowed.insert(underflowed.begin(), underflowed.end());
  }
};

}  // namespace statedict::detail
