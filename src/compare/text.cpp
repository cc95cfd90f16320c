// Puts comparisons and traces into words.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "compare/compare.hpp"
#include "statedict/trace.hpp"

namespace statedict {
namespace {

using namespace detail;
using Kind = Difference::Kind;

std::string extreme_text(std::string_view which, const Difference::Extreme& extreme) {
  return fmt::format("\n    largest {} error {:.3g} at {}: {}, expected {}", which, extreme.error,
                     shape_text(extreme.index), extreme.actual, extreme.expected);
}

std::string values_text(const Difference& difference) {
  const Difference::Extreme& extreme = difference.absolute;
  if (difference.elements <= 1) {
    const bool is_number = !extreme.actual.empty();
    return fmt::format("{}, expected {}", is_number ? extreme.actual : difference.actual,
                       is_number ? extreme.expected : difference.expected);
  }
  return fmt::format("{} of {} elements differ by more than rtol {:.3g}, atol {:.3g}",
                     difference.mismatches, difference.elements, difference.rtol, difference.atol) +
         extreme_text("absolute", extreme) + extreme_text("relative", difference.relative);
}

std::string summary_of_pass(const std::vector<Difference>& values, std::size_t names) {
  const Difference& worst = *std::ranges::max_element(
      values, {}, [](const Difference& value) { return value.absolute.error; });
  const bool one_tensor = names == 1 && worst.elements > 0;
  const std::string count =
      one_tensor ? count_text(worst.elements, "element") : count_text(names, "name");
  if (worst.absolute.error == 0) return count + " compared, all equal";
  return fmt::format("{} compared, all close; the largest error is {:.3g}{}", count,
                     worst.absolute.error, one_tensor ? "" : ", in " + printable(worst.name));
}

// A bar spans the errors from 1e-8 to 1, so that rounding, drift and a slip differ at a glance.
constexpr int kDecades = 8;
constexpr int kCellsPerDecade = 3;
constexpr std::size_t kMostListed = 8;
constexpr std::size_t kWidestName = 60;

std::string bar(double error) {
  const double decades = error > 0 ? std::log10(error) + kDecades : 0;
  const double cells = std::clamp<double>(decades, 0, kDecades) * kCellsPerDecade;
  std::string text;
  for (int cell = 0; cell < kDecades * kCellsPerDecade; ++cell) text += cell < cells ? "█" : "·";
  return text;
}

std::string layer_text(const std::string& layer) {
  const bool is_model = layer.empty() || layer[0] == '#' || layer[0] == ':';
  return (is_model ? "(model)" : "") + printable(layer);
}

std::string chart(const std::vector<TraceReport::Check>& checks) {
  std::size_t width = std::string_view("layer").size();
  for (const TraceReport::Check& check : checks) {
    width = std::max(width, std::min(layer_text(check.layer).size(), kWidestName));
  }
  std::string text = fmt::format("{:{}}    error  1e-8      1e-4         1\n", "layer", width);
  bool failed = false;
  for (const TraceReport::Check& check : checks) {
    const bool bad = check.difference.kind != Kind::none;
    text += fmt::format("{:{}}  {:7.1e}  {}{}\n", layer_text(check.layer), width, check.error,
                        bar(check.error),
                        !bad     ? ""
                        : failed ? "  bad"
                                 : "  <- first bad");
    failed = failed || bad;
  }
  return text;
}

// Drift passes the tolerance by a small step, and a slip by a leap.
std::string growth_text(const std::vector<TraceReport::Check>& checks, std::size_t first_bad) {
  constexpr double kLeap = 10;
  double before = 0;
  for (std::size_t i = 0; i < first_bad; ++i) before = std::max(before, checks[i].error);
  const TraceReport::Check& check = checks[first_bad];
  if (before == 0 || !std::isfinite(check.error)) return {};
  if (check.error >= kLeap * before) {
    return fmt::format("\n    the error jumps here, from at most {:.1e} to {:.1e}", before,
                       check.error);
  }
  return "\n    the error has built up over the layers; if rounding explains that, raise the "
         "tolerance";
}

// What differs, to follow a name: one line, and indented ones with the details.
std::string difference_text(const Difference& difference) {
  std::string text;
  switch (difference.kind) {
    case Kind::only_actual:
      return "only in actual: " + difference.actual;
    case Kind::only_expected:
      return "only in expected: " + difference.expected;
    case Kind::values:
      text = values_text(difference);
      break;
    default:
      text = fmt::format("{}, expected {}", difference.actual, difference.expected);
  }
  return difference.explanation.empty() ? text : text + "\n    " + difference.explanation;
}

}  // namespace

std::string detail::comparison_text(const Comparison& comparison, std::size_t names,
                                    std::size_t most) {
  const std::vector<Difference>& values = comparison.values;
  if (comparison.passed && !values.empty()) return summary_of_pass(values, names);
  std::string lines;
  std::size_t count = 0;
  // Differences in values come first, or a list of unpaired names would crowd them out.
  for (const bool unpaired : {false, true}) {
    for (const Difference& value : values) {
      const bool alone = value.kind == Kind::only_actual || value.kind == Kind::only_expected;
      if (value.kind == Kind::none || alone != unpaired || ++count > most) continue;
      lines += fmt::format("\n  {}: {}", value.name.empty() ? "''" : printable(value.name),
                           difference_text(value));
    }
  }
  if (count == 0) return "nothing was compared";
  if (count > most) lines += fmt::format("\n  and {} more", count - most);
  return fmt::format("{} in {}", count_text(count, "difference"), count_text(names, "name")) +
         lines;
}

std::string Comparison::text(std::size_t most) const {
  return comparison_text(*this, values.size(), most);
}

std::string TraceReport::text() const {
  std::string text = checks.empty() ? "nothing was checked" : chart(checks) + '\n';
  const auto bad = std::ranges::find_if(
      checks, [](const Check& check) { return check.difference.kind != Kind::none; });
  if (bad != checks.end()) {
    text += fmt::format("last good: {}\nfirst bad: {}: {}{}",
                        last_good ? layer_text(*last_good) : "none", layer_text(bad->layer),
                        difference_text(bad->difference),
                        growth_text(checks, static_cast<std::size_t>(bad - checks.begin())));
  } else if (!checks.empty()) {
    text += count_text(checks.size(), "check") + ", all close";
  }
  if (unchecked.empty()) return text;
  std::vector<std::string> names(unchecked.size());
  std::ranges::transform(unchecked, names.begin(), layer_text);
  return text + "\nnever checked: " + list_text(names, kMostListed);
}

}  // namespace statedict
