#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "compare/compare.hpp"
#include "json.hpp"
#include "os/paths.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {
namespace {

constexpr int kDifferentStatus = 1;
constexpr std::size_t kMostDifferences = 20;

// In the order of the enumerations.
constexpr std::array kKinds = {"none", "values", "shape", "type", "only_actual", "only_expected"};
constexpr std::array kDiagnoses = {
    "none",   "nan",     "zeros",     "rounding",  "transposed",  "permuted",    "reshaped",
    "scaled", "shifted", "rectified", "reordered", "interleaved", "other_value", "setting"};
static_assert(kKinds.size() == static_cast<std::size_t>(Difference::Kind::only_expected) + 1);
static_assert(kDiagnoses.size() == static_cast<std::size_t>(Difference::Diagnosis::setting) + 1);

void write_extreme(Json& json, const Difference::Extreme& extreme) {
  json.begin_object().key("error").real(extreme.error);
  if (extreme.error > 0) {
    json.key("index").begin_array();
    for (const std::int64_t position : extreme.index) json.integer(position);
    json.end().key("actual").text(extreme.actual).key("expected").text(extreme.expected);
  }
  json.end();
}

void write_difference(Json& json, const Difference& difference) {
  json.begin_object().key("name").text(difference.name);
  json.key("difference").text(kKinds[static_cast<std::size_t>(difference.kind)]);
  if (!difference.actual.empty()) json.key("actual").text(difference.actual);
  if (!difference.expected.empty()) json.key("expected").text(difference.expected);
  if (difference.elements > 0) {
    json.key("elements").integer(difference.elements);
    json.key("mismatches").integer(difference.mismatches);
    json.key("rtol").real(difference.rtol).key("atol").real(difference.atol);
    json.key("error").real(difference.error);
    write_extreme(json.key("absolute"), difference.absolute);
    write_extreme(json.key("relative"), difference.relative);
  }
  if (difference.diagnosis != Difference::Diagnosis::none) {
    json.key("diagnosis").text(kDiagnoses[static_cast<std::size_t>(difference.diagnosis)]);
    json.key("explanation").text(difference.explanation);
  }
  if (!difference.location.empty()) json.key("location").text(difference.location);
  json.end();
}

std::string json_text(const Comparison& result, std::span<const std::string> notes) {
  Json json;
  json.begin_object().key("equal").boolean(result.passed).key("values").begin_array();
  for (const Difference& difference : result.values) write_difference(json, difference);
  json.end().key("notes").begin_array();
  for (const std::string& note : notes) json.text(note);
  return json.end().end().str();
}

detail::Findings compare_inputs(const Checkpoint& actual, const Checkpoint& expected,
                                const DiffArguments& arguments) {
  const InputArguments& input = arguments.input;
  // The filters are for both sides, and the steps for the first.
  std::vector<GivenStep> steps = input.steps;
  std::erase_if(steps, is_filter);
  const Request request = request_for(actual, {.steps = steps});
  ProgressBar progress("comparing");
  return detail::find_differences(
      detail::hold(actual), detail::hold(expected),
      {.rtol = arguments.rtol,
       .atol = arguments.atol,
       .equal_nan = !arguments.no_equal_nan,
       .top_level_key = arguments.for_expected.key ? std::nullopt : input.key,
       .include = input.include,
       .exclude = input.exclude,
       .remap = request.selection.remap,
       .verify_checksums = input.open.verify_checksums,
       .progress = progress.callback(),
       .transforms = request.transforms,
       .norm = arguments.norm},
      arguments.json);
}

// The key under which one side has the other's names, when no name is on both.
std::optional<std::string> likely_key(const Comparison& result) {
  using enum Difference::Kind;
  const auto is_paired = [](const Difference& one) {
    return one.kind != only_actual && one.kind != only_expected;
  };
  if (std::ranges::any_of(result.values, is_paired)) return std::nullopt;
  for (const Difference::Kind side : {only_actual, only_expected}) {
    const auto first = std::ranges::find(result.values, side, &Difference::kind);
    if (first == result.values.end()) continue;
    const std::string end = '.' + first->name;
    for (const Difference& other : result.values) {
      if (other.kind != side && other.name.ends_with(end))
        return other.name.substr(0, other.name.size() - end.size());
    }
  }
  return std::nullopt;
}

// The usual slips that make two equal models differ.
void add_hints(const Comparison& result, const DiffArguments& arguments,
               std::vector<std::string>& notes) {
  const auto merges = [](const InputArguments& side) {
    return std::ranges::any_of(side.steps,
                               [](const GivenStep& one) { return is_step(one, "merge_lora"); });
  };
  if (const auto key = arguments.input.key ? std::nullopt : likely_key(result)) {
    notes.push_back(fmt::format("one side has the other's names under '{}'; give that as --key",
                                detail::printable(*key)));
  } else if (merges(arguments.input) && !merges(arguments.for_expected)) {
    notes.emplace_back("--merge-lora changes A; if B is the base, use --merge-lora-b");
  }
}

void write_page(const std::string& path, const std::string& page) {
  std::ofstream file(detail::path_from(path), std::ios::binary);
  if (!(file << page).flush()) detail::fail_errno("cannot write " + detail::printable(path));
}

}  // namespace

int diff(const DiffArguments& arguments) {
  const InputArguments& input = arguments.input;
  InputArguments first = input.for_opening();
  InputArguments second = input.for_opening();
  if (arguments.for_expected.key) first.key = input.key;
  second.key = arguments.for_expected.key;
  second.open.dequantize = input.open.dequantize || arguments.for_expected.open.dequantize;
  const Checkpoint actual = open_input(arguments.actual, first);
  Checkpoint expected = open_input(arguments.expected, second);
  if (const std::vector<GivenStep>& steps = arguments.for_expected.steps; !steps.empty()) {
    if (!second.key && input.key && expected.contains(*input.key)) expected = expected[*input.key];
    expected = transformed(expected, make_steps(steps));
  }
  const std::string actual_name = detail::Internal::subtree(actual).description();
  const std::string expected_name = detail::Internal::subtree(expected).description();

  auto [result, names, notes] = compare_inputs(actual, expected, arguments);
  for (const Checkpoint& side : {actual, expected}) {
    const detail::Tree& tree = *detail::Internal::subtree(side).tree;
    for (const std::string& note : tree.notes) notes.push_back(tree.name + ": " + note);
  }
  if (!result) add_hints(result, arguments, notes);
  if (!arguments.json) print_notes(notes);
  if (result.values.empty()) {
    const bool filtered = !input.include.empty() || !input.exclude.empty();
    detail::fail(ErrorKind::not_found, "{} and {} have nothing to compare{}", actual_name,
                 expected_name, filtered ? "; the filters leave no name" : "");
  }
  if (!arguments.html.empty()) write_page(arguments.html, result.html());
  if (arguments.sort) std::ranges::stable_sort(result.values, std::greater(), &Difference::error);
  if (arguments.json) {
    print(json_text(result, notes));
  } else {
    const std::size_t most = arguments.all ? names : kMostDifferences;
    std::string text = detail::comparison_text(result, names, most);
    const std::size_t summary = std::min(text.find('\n'), text.size());
    if (arguments.sort) text = text.substr(0, summary) + '\n' + detail::ranking_text(result, most);
    print(fmt::format("{} (actual) against {} (expected)\n{}{}\n", actual_name, expected_name,
                      paint(result ? Style::good : Style::bad, text.substr(0, summary)),
                      text.substr(summary)));
  }
  return result ? 0 : kDifferentStatus;
}

}  // namespace statedict::cli
