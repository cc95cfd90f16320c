#include "load/report.hpp"

#include <algorithm>
#include <ostream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "load/suggest.hpp"
#include "load/unused.hpp"

namespace statedict {
namespace detail {
namespace {

// More lines would not be read, and each suggestion costs a pass over the unused tensors.
constexpr std::size_t kMostLines = 40;

std::vector<Problem> missing_problems(const Match& match, std::span<const Item* const> unused) {
  std::vector<Problem> problems;
  for (const Missing& field : match.missing) {
    problems.push_back({field.name, "not in the file"});
    if (problems.size() <= kMostLines)
      problems.back().text += suggest(field.name, field.shape, unused);
  }
  return problems;
}

std::string nothing_text(const LoadPlan& plan, const LoadReport& report) {
  if (!report.unused.empty())
    return "no field is filled; the file has " + list_text(report.unused, 5);
  const bool filtered = !std::ranges::all_of(plan.items, &Item::selected);
  return filtered ? "no field is filled; the filters leave nothing for the model"
                  : "no field is filled; the file has no tensors";
}

void append(std::vector<Problem>& to, std::span<const Problem> problems) {
  to.insert(to.end(), problems.begin(), problems.end());
}

}  // namespace

LoadReport review(const LoadPlan& plan, const LoadOptions& options) {
  const Match& match = plan.match;
  LoadReport report;
  report.skipped = match.skipped;
  report.notes = plan.notes;
  report.top_level_key =
      plan.root != nullptr ? plan.root->name : options.top_level_key.value_or("");
  std::vector<const Item*> unused;
  for (std::size_t i = 0; i < plan.items.size(); ++i) {
    const Item& item = plan.items[i];
    if (match.used[i] || !item.selected || !item.tensor) continue;
    unused.push_back(&item);
    report.unused.emplace_back(item.name);
  }
  const std::vector<Problem> missing = missing_problems(match, unused);

  std::vector<Problem> problems = match.gaps;
  if (options.validate) append(problems, match.mismatches);
  if (!options.allow_partial) append(problems, missing);
  for (const std::string& rule : plan.idle_rules) {
    // One shard of several may well hold nothing for a rule.
    options.allow_partial ? report.notes.push_back(rule) : problems.push_back({"transforms", rule});
  }
  if (options.allow_unused == false) {
    for (const std::string& name : report.unused) problems.push_back({name, "not in the model"});
  }
  // Further problems would not be shown, and finding these takes a table of all the fields.
  if (options.allow_unused != true && problems.size() < kMostLines) {
    for (const Item* item : forgotten_items(plan.items, match)) {
      if (item->tensor && options.allow_unused.has_value()) continue;
      problems.push_back({std::string(item->name),
                          "not in the model, which would compute something else without it; add "
                          "the field, or exclude it"});
    }
  }
  if (!options.allow_unused.has_value() && !options.allow_partial && !match.fills_nothing()) {
    append(problems, misnamed_lists(match, unused));
  }
  if (problems.empty() && match.fills_nothing()) {
    problems.push_back({"the model", nothing_text(plan, report)});
    append(problems, match.mismatches);
    append(problems, missing);
  }
  if (!problems.empty()) fail_with(ErrorKind::mismatch, problems);

  for (const Problem& problem : match.mismatches) {
    report.errors.push_back(problem.name + ": " + problem.text);
  }
  for (const Problem& problem : missing) {
    report.missing.push_back(problem.name);
    if (problem.text.find(';') == std::string::npos) continue;
    report.notes.push_back(printable(problem.name) + " is " + problem.text);
  }
  if (!match.left_empty.empty()) {
    report.notes.push_back("the file has no elements for " + list_text(match.left_empty));
  }
  return report;
}

void fail_with(ErrorKind kind, std::span<const Problem> problems) {
  constexpr std::size_t kWidestColumn = 48;
  const std::span shown = problems.first(std::min(problems.size(), kMostLines));
  std::size_t width = 0;
  for (const Problem& problem : shown) width = std::max(width, printable(problem.name).size());
  std::string message = count_text(problems.size(), "problem");
  for (const Problem& problem : shown) {
    message += fmt::format("\n  {:{}}  {}", printable(problem.name), std::min(width, kWidestColumn),
                           problem.text);
  }
  if (shown.size() < problems.size()) {
    message += fmt::format("\n  and {} more", problems.size() - shown.size());
  }
  throw Error(kind, message);
}

}  // namespace detail

std::ostream& operator<<(std::ostream& out, const LoadReport& report) {
  using namespace detail;
  out << "loaded " << count_text(report.applied.size(), "field");
  const auto list = [&](std::string_view title, const std::vector<std::string>& names) {
    if (!names.empty()) out << fmt::format("\n  {} {}: {}", names.size(), title, list_text(names));
  };
  list("skipped", report.skipped);
  list("missing", report.missing);
  list("unused", report.unused);
  for (const std::string& error : report.errors) out << "\n  error: " << printable(error);
  for (const auto& [name, count] : report.overflowed) {
    out << "\n  overflow: " << count_text(count, "value") << " of " << printable(name);
  }
  for (const auto& [name, count] : report.underflowed) {
    out << "\n  underflow: " << count_text(count, "value") << " of " << printable(name);
  }
  for (const std::string& note : report.notes) out << "\n  note: " << note;
  return out;
}

}  // namespace statedict
