#include "load/plan.hpp"

#include <algorithm>
#include <unordered_set>

#include "load/states.hpp"
#include "steps/driver.hpp"
#include "tree/subtree.hpp"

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

// What a match makes of a quantized model's parts.
struct UseOfCodes {
  bool takes_scales = false;
  bool takes_codes = false;
  std::vector<std::string> mistaken = {};  // The fields that would take codes for weights.
};

UseOfCodes use_of_codes(const LoadPlan& plan) {
  const auto module_of = [](std::string_view name) { return name.substr(0, name.rfind('.') + 1); };
  UseOfCodes use;
  bool has_scales = false;
  std::unordered_set<std::string_view> scaled;  // The modules whose scales are taken.
  for (std::size_t i = 0; i < plan.items.size(); ++i) {
    if (plan.items[i].coding.role != Coding::Role::scale) continue;
    has_scales = true;
    if (!plan.match.used[i]) continue;
    use.takes_scales = true;
    scaled.insert(module_of(plan.items[i].name));
  }
  for (const Assignment& assignment : plan.match.assignments) {
    const Item* const item = assignment.item;
    if (item->coding.role != Coding::Role::codes) continue;
    const bool is_as_stored = assignment.takes_dtype
                                  ? !has_scales
                                  : element_size(assignment.buffer().dtype) == 1 ||
                                        assignment.buffer().dtype == item->tensor->dtype;
    if (is_as_stored || scaled.contains(module_of(item->name)) ||
        scaled.contains(std::string(item->name) + '.')) {
      use.takes_codes = true;
    } else {
      use.mistaken.emplace_back(item->name);
    }
  }
  return use;
}

class Planner {
 public:
  Planner(const Field& model, const LoadOptions& options, RuleResults& results,
          std::size_t prefix_length)
      : model_(model), options_(options), results_(results), prefix_length_(prefix_length) {}

  // A model that has no fields for the scales is one of weights, and gets those.
  LoadPlan run(Draft draft) {
    if (!draft.has_codes) return plan(std::move(draft), false);
    std::optional<LoadPlan> stored;
    try {
      stored = plan(draft, false);
      const bool is_content =
          use_.takes_codes || (stored->match.missing.empty() && stored->match.mismatches.empty());
      if (use_.takes_scales || (use_.mistaken.empty() && is_content)) return *std::move(stored);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::mismatch) throw;  // A step may need the weights.
    }
    const bool needs_weights = !stored || !use_.mistaken.empty();
    try {
      return plan(std::move(draft), true);
    } catch (const Error&) {
      if (needs_weights) throw;
      return *std::move(stored);
    }
  }

 private:
  LoadPlan plan(Draft draft, bool dequantizes) {
    std::vector<Transform> steps =
        steps_of(selection_of(options_), options_.transforms, options_.precision);
    if (dequantizes) steps.insert(steps.begin(), transform::dequantize());
    const auto find_owners = [&](const TypeId& type, const Items& so_far) {
      return match(model_, so_far, &type).owners;
    };
    run_steps(draft, steps,
              {.results = results_,
               .purpose = Purpose::load,
               .transfer = {options_.verify_checksums, options_.threads},
               .find_owners = find_owners,
               .has_precision = options_.precision.has_value()});

    LoadPlan result{.items = std::move(draft.items),
                    .idle_rules = std::move(draft.idle_rules),
                    .notes = draft.tree().notes};
    result.match = match(model_, result.items);
    locate_states(result.match, prefix_length_, draft.is_remapped);
    skip_excluded(result.match, options_);
    for (const IdlePattern& idle : draft.idle_patterns) {
      // An `exclude` may name fields that the file lacks.
      if (idle.option != "exclude" || result.match.skipped.empty())
        result.notes.push_back(idle.note());
    }
    use_ = draft.has_codes ? use_of_codes(result) : UseOfCodes{};
    for (const std::string& name : use_.mistaken) {
      result.match.gaps.push_back({name,
                                   "the file has a quantized weight's codes, and the model no "
                                   "field for their scales; dequantize it"});
    }
    return result;
  }

  const Field& model_;
  const LoadOptions& options_;
  RuleResults& results_;
  std::size_t prefix_length_;
  UseOfCodes use_;  // By the last plan.
};

}  // namespace

LoadPlan plan_from(const Field& model, const Checkpoint& root, Items items,
                   const LoadOptions& options, RuleResults& results, std::size_t prefix_length) {
  return Planner(model, options, results, prefix_length)
      .run(Draft(root, Internal::subtree(root).names(), std::move(items)));
}

}  // namespace statedict::detail
