// A soft update is a load in which each floating-point field is written with a blend.
#include <atomic>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "load/load.hpp"
#include "model/describe.hpp"
#include "ops/blend.hpp"
#include "statedict/snapshot.hpp"
#include "tensor/dtype.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

TensorPtr present_values(const Assignment& assignment) {
  if (assignment.target == Target::in_place)
    return std::make_shared<LazyTensor>(lazy_tensor(assignment.buffer()));
  return as_tensor(*Internal::subtree(describe({assignment.object, assignment.type})).root);
}

void blend_fields(PreparedLoad& load, double tau) {
  const Match& match = load.match();
  if (!match.states.empty()) {
    const NamedField& state = match.states[0];
    fail(ErrorKind::invalid_argument, "the field '{}' is a {}, which cannot be averaged",
         printable(state.name), type_name(state.field.type->identify(state.field.object)));
  }
  static std::atomic<std::uint32_t> rounds = 0;
  const std::uint32_t round = rounds++;
  for (const Assignment& assignment : match.assignments) {
    if (!assignment.tensor() || assignment.tensor()->failure || assignment.takes_shape) continue;
    const TensorPtr target = present_values(assignment);
    if (target->pieces.empty() || !(is_floating(target->dtype) || is_complex(target->dtype))) {
      continue;
    }
    // A load lets a view take any shape and type.
    if (target->shape != assignment.tensor()->shape ||
        !is_convertible(assignment.tensor()->dtype, target->dtype)) {
      fail(ErrorKind::mismatch, "{}: the target has {} {}, the source {} {}",
           printable(assignment.name()), to_string(target->dtype), shape_text(target->shape),
           to_string(assignment.tensor()->dtype), shape_text(assignment.tensor()->shape));
    }
    load.write_instead(
        assignment, std::make_shared<LazyTensor>(blend(*target, *assignment.tensor(), tau, round)));
  }
}

}  // namespace

LoadReport soft_update(const Field& target, const Field& source, double tau,
                       const LoadOptions& options) {
  if (!(tau >= 0 && tau <= 1)) {
    fail(ErrorKind::invalid_argument, "the tau of a soft update must be from 0 to 1, not {}", tau);
  }
  const Checkpoint weights = describe(source);
  PreparedLoad load(target, weights, options);
  try {
    if (tau < 1) blend_fields(load, tau);
  } catch (const Error& error) {
    load.fail(error);
  }
  return load.execute();
}

}  // namespace statedict::detail
