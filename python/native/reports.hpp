// What Python gets of a report, and is to warn of.
#pragma once

#include <fmt/core.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "base/text.hpp"
#include "io/local_store.hpp"
#include "statedict/save.hpp"

namespace statedict::python {

/// The notes, and a sentence if values were too small for the precision.
template <class Report>
nanobind::object warnings_of(const Report& report, const std::vector<std::string>& notes,
                             std::optional<DType> precision) {
  std::vector<std::string> names;
  names.reserve(report.underflowed.size());
  for (const auto& [name, count] : report.underflowed) names.push_back(name);
  std::vector<std::string> range;
  if (!names.empty()) {
    range.push_back(fmt::format("values underflow to zero as {} in {}",
                                precision ? to_string(*precision) : "their dtype",
                                detail::list_text(names)));
  }
  return nanobind::make_tuple(range, notes);
}

/// The files that were written, and the warnings.
inline nanobind::object saved_files(const SaveReport& report, std::optional<DType> precision) {
  // A `Path` would drop one of a URL's two slashes.
  const nanobind::object files =
      report.files.empty() || detail::url_scheme(report.files[0].native()).empty()
          ? nanobind::cast(report.files)
          : nanobind::cast(std::vector<std::string>(report.files.begin(), report.files.end()));
  return nanobind::make_tuple(files, warnings_of(report, report.notes, precision));
}

}  // namespace statedict::python
