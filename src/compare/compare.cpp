#include "compare/compare.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "compare/diagnose.hpp"
#include "compare/locate.hpp"
#include "compare/pairs.hpp"
#include "model/describe.hpp"
#include "steps/driver.hpp"

namespace statedict::detail {
namespace {

// Whether the type of a lone tensor dictates its rank, as that of a range or a matrix does.
bool has_fixed_rank(const Field& field) {
  const FieldType& type = *field.type;
  return type.kind == FieldKind::tensor && !type.dynamic && field.layouts.empty();
}

// Judges the values of two fields. Tensors share one transfer. Plain values go in batches, since a
// log may hold a great many, and a pair costs far more than its two numbers.
class Judging {
 public:
  using Prepare = std::function<void(Pair&)>;
  /// `position` counts the pairs in the order of their names.
  using Finish = std::function<void(Pair&, std::size_t position, bool is_plain)>;

  Judging(const Field& actual, const Field& expected)
      : actual_(describe(actual)),
        expected_(describe(expected)),
        merges_axes_(has_fixed_rank(actual) || has_fixed_rank(expected)) {}

  std::vector<std::string> run(const Selection& selection, const SideSteps& steps,
                               const TransferOptions& options, const Prepare& prepare,
                               const Finish& finish) {
    constexpr std::size_t kLargestBatch = 1024;
    Batch plain{.is_plain = true};
    Batch tensors;
    const auto add = [&](std::string_view name, const Value* actual, const Value* expected) {
      const auto is_tensor = [](const Value* one) { return one && one->is<TensorValue>(); };
      Batch& batch = is_tensor(actual) || is_tensor(expected) ? tensors : plain;
      Pair& pair = batch.pairs.emplace_back(std::string(name), actual, expected);
      batch.positions.push_back(count_++);
      if (merges_axes_) pair.fit_merged_axes();
      prepare(pair);
      if (plain.pairs.size() == kLargestBatch) conclude(plain, {.threads = 1}, finish);
    };
    std::vector<std::string> notes =
        pair_by_name(actual_, expected_, selection, steps, add, alignment_);
    conclude(plain, {.threads = 1}, finish);
    conclude(tensors, options, finish);
    return notes;
  }

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] bool all_close() const {
    return count_ > 0 && all_close_ && alignment_.disagreements.empty();
  }
  [[nodiscard]] const Alignment& alignment() const { return alignment_; }

  // Two models that were never loaded have equal names, and nothing under them.
  [[nodiscard]] bool are_blank() const {
    return actual_.format() == "memory" && expected_.format() == "memory" && all_empty_;
  }

 private:
  struct Batch {
    std::vector<Pair> pairs = {};
    std::vector<std::size_t> positions = {};
    bool is_plain = false;
  };

  void conclude(Batch& batch, const TransferOptions& options, const Finish& finish) {
    judge(batch.pairs, options);
    for (std::size_t i = 0; i < batch.pairs.size(); ++i) {
      Pair& pair = batch.pairs[i];
      all_close_ = all_close_ && pair.difference.kind == Difference::Kind::none;
      all_empty_ = all_empty_ && pair.expected && pair.expected->numel() == 0;
      finish(pair, batch.positions[i], batch.is_plain);
    }
    batch.pairs.clear();
    batch.positions.clear();
  }

  Checkpoint actual_;
  Checkpoint expected_;
  bool merges_axes_;
  Alignment alignment_;
  std::size_t count_ = 0;
  bool all_close_ = true;
  bool all_empty_ = true;
};

// A file beside a model is transformed as in a load, and a model as in a save.
SideSteps side_steps(const Field& actual, const Field& expected, const CompareOptions& options,
                     RuleResults& results) {
  if (options.transforms.empty() && !selection_of(options).renames()) return {};
  const auto is_model = [](const Field& field) { return describe(field).format() == "memory"; };
  const auto run = [&, is_model](Draft& draft, std::span<const Transform> steps, bool is_actual) {
    const bool saving = is_model(is_actual ? actual : expected);
    const auto find_owners = [&](const TypeId& type, const Items&) {
      const Field& model = saving == is_actual ? actual : expected;
      const std::string key = options.top_level_key.value_or("");
      return owners_below(model, type, describe(model).contains(key) ? key : "");
    };
    run_steps(draft, steps,
              {results,
               Purpose::unknown,
               {options.verify_checksums, options.threads},
               find_owners,
               saving});
  };
  return {options.transforms, run, is_model(actual) && !is_model(expected)};
}

}  // namespace

bool allclose(const Field& actual, const Field& expected, const Tolerance& tolerance) {
  const Bounds bounds = bounds_of(tolerance, {.rtol = 1e-5, .atol = 1e-8});
  const bool lone = is_leaf(actual.type->kind) || is_leaf(expected.type->kind);
  const auto prepare = [&](Pair& pair) {
    pair.bounds = bounds;
    if (lone) pair.broadcast();
  };
  Judging judging(actual, expected);
  judging.run({}, {}, {}, prepare, [](Pair&, std::size_t, bool) {});
  return judging.all_close() && (lone || !judging.are_blank());
}

Findings find_differences(const Field& actual, const Field& expected, const CompareOptions& options,
                          bool keeps_all) {
  const Tolerance tolerance{options.rtol, options.atol, options.equal_nan, options.norm};
  Judging judging(actual, expected);
  const auto prepare = [&](Pair& pair) {
    if (!pair.actual) return;
    pair.bounds = bounds_of(tolerance, default_bounds(pair.actual->dtype, pair.expected->dtype));
    if (judging.alignment().is_aligned && !options.rtol && !options.atol && !options.norm)
      pair.blocks = BlockError::of(*pair.actual, *pair.expected, judging.alignment().is_file_actual,
                                   judging.alignment().has_importance);
  };
  std::map<std::size_t, Difference> kept;
  Locator locator;
  const auto finish = [&](Pair& pair, std::size_t position, bool is_plain) {
    const Difference& found = pair.difference;
    const bool is_equal = found.kind == Difference::Kind::none && found.absolute.error == 0;
    if (!keeps_all && is_plain && is_equal && !kept.empty()) return;
    diagnose(pair, options.threads);
    locator.locate(pair);
    kept.emplace_hint(kept.end(), position, std::move(pair.difference));
  };
  RuleResults results;
  Findings findings;
  findings.notes =
      judging.run(selection_of(options), side_steps(actual, expected, options, results),
                  {options.verify_checksums, options.threads, options.progress}, prepare, finish);
  const Alignment& alignment = judging.alignment();
  findings.names = judging.count() + alignment.disagreements.size();
  for (const auto& [name, in_file, in_source] : alignment.disagreements) {
    findings.comparison.values.push_back(
        {.name = name,
         .kind = Difference::Kind::values,
         .actual = alignment.is_file_actual ? in_file : in_source,
         .expected = alignment.is_file_actual ? in_source : in_file,
         .absolute = {},
         .relative = {},
         .diagnosis = Difference::Diagnosis::setting,
         .explanation =
             fmt::format("{} is {}, and {} in the source", printable(name), in_file, in_source),
         .error = HUGE_VAL});
  }
  findings.comparison.passed = judging.all_close() && !judging.are_blank();
  while (!kept.empty()) {
    findings.comparison.values.push_back(std::move(kept.extract(kept.begin()).mapped()));
  }
  return findings;
}

Comparison compare(const Field& actual, const Field& expected, const CompareOptions& options) {
  return find_differences(actual, expected, options, true).comparison;
}

}  // namespace statedict::detail
