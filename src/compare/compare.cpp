#include "statedict/compare.hpp"

#include <algorithm>

#include "compare/diagnose.hpp"
#include "compare/pairs.hpp"
#include "model/describe.hpp"

namespace statedict::detail {
namespace {

// Whether the type of a lone tensor dictates its rank, as that of a range or a matrix does.
bool has_fixed_rank(const Field& field) {
  const FieldType& type = *field.type;
  return type.kind == FieldKind::tensor && !type.dynamic && field.layouts.empty();
}

// Two fields as checkpoints, and their values in pairs.
struct Operands {
  Operands(const Field& actual_field, const Field& expected_field, const Selection& selection)
      : actual(describe(actual_field)),
        expected(describe(expected_field)),
        pairs(pair_by_name(actual, expected, selection)) {
    if (!has_fixed_rank(actual_field) && !has_fixed_rank(expected_field)) return;
    for (Pair& pair : pairs) pair.fit_merged_axes();
  }

  [[nodiscard]] bool all_close() const {
    return !pairs.empty() && std::ranges::all_of(pairs, [](const Pair& pair) {
      return pair.difference.kind == Difference::Kind::none;
    });
  }

  // Two models that were never loaded have equal names, and nothing under them.
  [[nodiscard]] bool are_blank() const {
    return actual.format() == "memory" && expected.format() == "memory" &&
           std::ranges::all_of(pairs, [](const Pair& pair) {
             return pair.expected && pair.expected->numel() == 0;
           });
  }

  Checkpoint actual;
  Checkpoint expected;
  std::vector<Pair> pairs;
};

}  // namespace

bool allclose(const Field& actual, const Field& expected, const Tolerance& tolerance) {
  const Bounds bounds = bounds_of(tolerance, {.rtol = 1e-5, .atol = 1e-8});
  Operands operands(actual, expected, {});
  const bool lone = is_leaf(actual.type->kind) || is_leaf(expected.type->kind);
  for (Pair& pair : operands.pairs) {
    pair.bounds = bounds;
    if (lone) pair.broadcast();
  }
  judge(operands.pairs, {});
  return operands.all_close() && (lone || !operands.are_blank());
}

Comparison compare(const Field& actual, const Field& expected, const CompareOptions& options) {
  const Tolerance tolerance{options.rtol, options.atol, options.equal_nan};
  Operands operands(actual, expected, selection_of(options));
  for (Pair& pair : operands.pairs) {
    if (!pair.actual) continue;
    pair.bounds = bounds_of(tolerance, default_bounds(pair.actual->dtype, pair.expected->dtype));
  }
  judge(operands.pairs, {options.verify_checksums, options.threads, options.progress});

  Comparison result;
  result.passed = operands.all_close() && !operands.are_blank();
  result.values.reserve(operands.pairs.size());
  for (Pair& pair : operands.pairs) {
    diagnose(pair, options.threads);
    result.values.push_back(std::move(pair.difference));
  }
  return result;
}

}  // namespace statedict::detail
