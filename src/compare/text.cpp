// Puts comparisons and traces into words.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>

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
  if (!difference.block_type.empty()) {
    return fmt::format("{} of {} elements lie in rows with more error than {} should have",
                       difference.mismatches, difference.elements, difference.block_type) +
           extreme_text("absolute", extreme);
  }
  if (difference.norm) {
    return fmt::format("the norm of the error is {:.3g} of that of expected, and may be {:.3g}",
                       difference.error, *difference.norm) +
           extreme_text("absolute", extreme);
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
constexpr std::size_t kWidestName = 72;

std::string bar(double error) {
  const double decades = error > 0 ? std::log10(error) + kDecades : 0;
  const double cells = std::clamp<double>(decades, 0, kDecades) * kCellsPerDecade;
  std::string text;
  for (int cell = 0; cell < kDecades * kCellsPerDecade; ++cell) text += cell < cells ? "█" : "·";
  return text;
}

// It shows the checks around the first bad one, and folds the others if there are many.
std::string chart(std::span<const TraceReport::Check> checks, std::size_t first_bad) {
  constexpr std::size_t kAround = 5;
  const bool is_short = checks.size() <= 4 * kAround;
  const std::size_t begin = is_short ? 0 : first_bad - std::min(first_bad, kAround);
  const std::size_t end =
      is_short ? checks.size() : std::min(checks.size(), first_bad + kAround + 1);
  std::vector<std::tuple<std::string, double, const char*>> lines;
  const auto fold = [&](std::span<const TraceReport::Check> part, std::string_view kind) {
    if (part.empty()) return;
    const auto bad = std::ranges::count_if(
        part, [](const auto& one) { return one.difference.kind != Kind::none; });
    lines.emplace_back(fmt::format("({}{}, at most)", count_text(part.size(), kind),
                                   bad > 0 ? fmt::format(", {} bad", bad) : ""),
                       std::ranges::max_element(part, {}, &TraceReport::Check::error)->error, "");
  };
  fold(checks.first(begin), "good check");
  for (std::size_t i = begin; i < end; ++i) {
    const bool is_bad = checks[i].difference.kind != Kind::none;
    lines.emplace_back(layer_text(checks[i].layer), checks[i].error,
                       i == first_bad ? "  <- first bad"
                       : is_bad       ? "  bad"
                                      : "");
  }
  fold(checks.subspan(end), "later check");
  std::size_t width = std::string_view("layer").size();
  for (const auto& [name, error, mark] : lines)
    width = std::max(width, std::min(name.size(), kWidestName));
  std::string text = fmt::format("{:{}}    error  1e-8      1e-4         1", "layer", width);
  for (const auto& [name, error, mark] : lines)
    text += fmt::format("\n{:{}}  {:7.1e}  {}{}", name, width, error, bar(error), mark);
  return text;
}

// Rounding makes small errors that are strewn all over a tensor. It returns a line, or nothing.
template <class Values, class Get>
std::string norm_advice(const Values& values, const Get& get, std::string_view option) {
  constexpr double kMostRounding = 0.1;
  double largest = 0;
  for (const auto& value : values) {
    const Difference& one = std::invoke(get, value);
    if (one.kind != Kind::values) continue;
    const bool is_explained =
        !one.location.empty() || (one.diagnosis != Difference::Diagnosis::none &&
                                  one.diagnosis != Difference::Diagnosis::rounding);
    if (one.norm || !one.block_type.empty() ||
        (largest == 0 && (is_explained || one.elements <= 1)) || !(one.error < kMostRounding))
      return {};
    largest = std::max(largest, one.error);
  }
  if (largest == 0) return {};
  return fmt::format(
      "\nif this is rounding, {} judges each tensor by the norm of its error, which is at most "
      "{:.1e} here",
      option, largest);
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

}  // namespace

std::string detail::layer_text(const std::string& layer) {
  const bool is_model = layer.empty() || layer[0] == '#' || layer[0] == ':';
  return (is_model ? "(model)" : "") + printable(layer);
}

std::string detail::difference_text(const Difference& difference) {
  if (difference.diagnosis == Difference::Diagnosis::setting) return difference.explanation;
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
  for (const std::string& more : {difference.explanation, difference.location}) {
    if (!more.empty()) text += "\n    " + more;
  }
  return text;
}

std::string detail::ranking_text(const Comparison& comparison, std::size_t most) {
  std::string text = "  error  1e-8      1e-4         1";
  std::size_t count = 0;
  for (const Difference& value : comparison.values) {
    if ((value.elements == 0 && value.kind == Kind::none) || ++count > most) continue;
    text += fmt::format(
        "\n{:7.1e}  {}  {}{}", value.error, bar(value.error), printable(value.name),
        value.kind == Kind::none || std::isfinite(value.error)
            ? ""
            : ": " + difference_text(value).substr(0, difference_text(value).find('\n')));
  }
  return count > most ? text + fmt::format("\nand {} more", count - most) : text;
}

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
      lines += "\n  ";
      if (value.diagnosis != Difference::Diagnosis::setting)
        lines += (value.name.empty() ? "''" : printable(value.name)) + ": ";
      lines += difference_text(value);
    }
  }
  if (count == 0) return "nothing was compared";
  if (count > most) lines += fmt::format("\n  and {} more", count - most);
  return fmt::format("{} in {}", count_text(count, "difference"), count_text(names, "name")) +
         lines + norm_advice(values, std::identity(), "norm (--norm)");
}

std::string Comparison::text(std::size_t most) const {
  return comparison_text(*this, values.size(), most);
}

std::string TraceReport::text() const {
  const auto bad = std::ranges::find_if(
      checks, [](const Check& check) { return check.difference.kind != Kind::none; });
  const auto position = static_cast<std::size_t>(bad - checks.begin());
  std::string text =
      checks.empty() ? "nothing was checked" : count_text(checks.size(), "check") + ", all close";
  if (bad != checks.end()) {
    text = fmt::format("first bad: {}: {}{}\nlast good: {}{}", layer_text(bad->layer),
                       difference_text(bad->difference), growth_text(checks, position),
                       last_good ? layer_text(*last_good) : "none",
                       norm_advice(checks, &Check::difference, "Tolerance::norm"));
  }
  if (!checks.empty()) text += "\n\n" + chart(checks, position);
  if (unchecked.empty()) return text;
  std::vector<std::string> names(unchecked.size());
  std::ranges::transform(unchecked, names.begin(), layer_text);
  return text + "\nnever checked: " + list_text(names, kMostListed);
}

}  // namespace statedict
