#include "steps/driver.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/conventions.hpp"
#include "hf/model_info.hpp"
#include "steps/cast.hpp"
#include "steps/metadata.hpp"

namespace statedict {
namespace detail {
namespace {

// An adapter may add tokens, and a slice may drop some.
void follow_vocabulary(Draft& draft, const Dims& before) {
  const Dims after = word_embedding_shape(draft.items);
  if (after.empty() || after[0] == before[0] || after[1] != before[1]) return;
  std::optional<Resizing>& vocabulary = draft.edit_model().vocabulary;
  vocabulary = {vocabulary ? vocabulary->before : before[0], after[0]};
}

void run_each(Draft& draft, std::span<const Transform> steps, const RuleContext& context) {
  std::vector<std::pair<const Rule*, std::string>> passed_over;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Rule& rule = Rule::of(steps[i]);
    if (rule.rewrite) {
      rule.rewrite(draft, context);
      continue;
    }
    for (std::string& name : apply_rule(rule, steps.subspan(i + 1), draft, context))
      passed_over.emplace_back(&rule, std::move(name));
  }
  ItemIndex index(draft.items);
  for (const auto& [rule, name] : passed_over) {
    if (index.find(name) == nullptr) continue;
    fail(ErrorKind::mismatch,
         "{} of {} comes before the rule that makes that tensor; move it later", rule->verb,
         printable(name));
  }
}

}  // namespace

void run_steps(Draft& draft, std::span<const Transform> steps, const RuleContext& context) {
  if (steps.empty()) return;
  const Dims embedding = word_embedding_shape(draft.items);
  const std::optional<std::int64_t> file_type = file_type_of(draft);
  run_each(draft, steps, context);
  if (!embedding.empty()) follow_vocabulary(draft, embedding);
  follow_file_type(draft, file_type);
  for (const auto& check : std::exchange(draft.last_checks, {})) {
    if (context.purpose != Purpose::unknown) check(draft);
  }
}

std::vector<Transform> steps_of(const Selection& selection, std::span<const Transform> transforms,
                                std::optional<DType> precision, const Strings& spared) {
  std::vector<Transform> steps = steps_of(selection);
  steps.insert(steps.end(), transforms.begin(), transforms.end());
  if (precision || !spared.empty()) steps.push_back(rounding(precision, spared));
  return steps;
}

Checkpoint select(const Checkpoint& source, const Selection& selection,
                  std::span<const Transform> transforms, std::optional<DType> precision,
                  const TransferOptions& options, Purpose purpose) {
  Checkpoint root = source[selection.top_level_key.value_or("")];
  const std::vector<Transform> steps = steps_of(selection, transforms, precision);
  if (steps.empty()) return root;
  Draft draft(with_hidden_tensors(root, selection));
  RuleResults results;
  run_steps(draft, steps,
            {.results = results,
             .purpose = purpose,
             .transfer = options,
             .has_precision = precision.has_value()});
  return draft.finish();
}

}  // namespace detail

Checkpoint transformed(const Checkpoint& checkpoint, const std::vector<Transform>& transforms) {
  return detail::select(checkpoint, {}, transforms, {}, {}, detail::Purpose::unknown);
}

}  // namespace statedict
