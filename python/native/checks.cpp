#include "checks.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "compare/compare.hpp"
#include "gil.hpp"
#include "load/finite.hpp"
#include "load/verify.hpp"
#include "options.hpp"
#include "trees.hpp"

namespace statedict::python {
namespace {

nb::object compare_trees(const Checkpoint& actual, const Checkpoint& expected,
                         const Bound<CompareOptions>& options) {
  using namespace detail;
  const Findings found =
      without_gil([&] { return find_differences(hold(actual), hold(expected), options, true); });
  nb::dict differences;
  for (const Difference& one : found.comparison.values) {
    if (one.kind != Difference::Kind::none)
      differences[text_to_python(one.name)] = text_to_python(difference_text(one));
  }
  return nb::make_tuple(found.comparison.passed, found.names, differences, found.comparison.text(),
                        found.comparison.html(), found.notes);
}

nb::object verify_tree(const Checkpoint& source, bool finite) {
  using namespace detail;
  const TransferOptions options{.progress = interruptible()};
  const Coverage coverage = without_gil([&] { return verify_stored(source, options, finite); });
  nb::dict counts;
  if (finite) {
    for (const NonFinite& one : without_gil([&] { return find_non_finite(source, options); }))
      counts[text_to_python(one.name)] = one.nans + one.infinities;
  }
  return nb::make_tuple(coverage.bytes, coverage.checked_bytes, counts, coverage_text(coverage));
}

}  // namespace

void bind_checks(nb::module_& module) {
  module.def("compare", compare_trees);
  module.def("verify", verify_tree);
}

}  // namespace statedict::python
