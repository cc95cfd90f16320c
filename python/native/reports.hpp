// What Python is to warn of.
#pragma once

#include <fmt/core.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "base/text.hpp"
#include "statedict/dtype.hpp"

namespace statedict::python {

/// The notes, and a sentence if values were too small for the precision.
template <class Report>
nanobind::object warnings_of(const Report& report, const std::vector<std::string>& notes,
                             std::optional<DType> precision) {
  std::vector<std::string> names;
  for (const auto& [name, count] : report.underflowed) names.push_back(name);
  std::vector<std::string> range;
  if (!names.empty()) {
    range.push_back(fmt::format("values underflow to zero as {} in {}",
                                precision ? to_string(*precision) : "their dtype",
                                detail::list_text(names)));
  }
  return nanobind::make_tuple(range, notes);
}

}  // namespace statedict::python
