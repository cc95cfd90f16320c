#include "load/plan.hpp"

#include <algorithm>

#include "load/states.hpp"
#include "steps/pattern.hpp"
#include "steps/select.hpp"

namespace statedict::detail {
namespace {

// A field that is excluded by name is not wanted, whether or not the file has it. After a renaming
// the patterns no longer speak of the model's names.
void skip_excluded(Match& match, const LoadOptions& options) {
  if (match.missing.empty() || selection_of(options).renames()) return;
  const std::vector<Pattern> exclude(options.exclude.begin(), options.exclude.end());
  std::erase_if(match.missing, [&](const Missing& field) {
    const auto matches = [&](const Pattern& pattern) { return pattern.matches(field.name); };
    if (std::ranges::none_of(exclude, matches)) return false;
    match.skipped.push_back(field.name);
    return true;
  });
}

}  // namespace

LoadPlan plan_from(const Field& model, const Names& names, Items items, const LoadOptions& options,
                   RuleResults& results, std::size_t prefix_length) {
  LoadPlan result{.items = std::move(items)};
  apply_selection(result.items, names.branches, selection_of(options));
  const auto find_owners = [&](const TypeId& type, const Items& so_far) {
    return match(model, so_far, &type).owners;
  };
  result.idle_rules = apply_transforms(result.items, options.transforms,
                                       {.results = results,
                                        .notes = result.notes,
                                        .find_owners = find_owners,
                                        .transfer = {options.verify_checksums, options.threads},
                                        .has_precision = options.precision.has_value()});
  if (options.precision) {
    apply_precision(result.items, *options.precision);
  }
  result.match = match(model, result.items);
  locate_states(result.match, prefix_length, !options.remap.empty());
  skip_excluded(result.match, options);
  return result;
}

}  // namespace statedict::detail
