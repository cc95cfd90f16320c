// Describes an `OptimizerState` in `torch.optim`'s layout.

#include <algorithm>
#include <limits>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "optimizer/layout.hpp"
#include "statedict/optimizer_state.hpp"

namespace statedict::detail {
namespace {

template <class T>
Tensor scalar(std::uint64_t count) {
  Tensor tensor(dtype_of<T>, {});
  tensor.values<T>()[0] = static_cast<T>(count);
  return tensor;
}

// PyTorch counts in float32, which stops at 2^24, and resumes from wider types too.
Tensor step_tensor(std::uint64_t count) {
  if (count >> std::numeric_limits<float>::digits == 0) return scalar<float>(count);
  if (count >> std::numeric_limits<double>::digits == 0) return scalar<double>(count);
  return std::in_range<std::int64_t>(count) ? scalar<std::int64_t>(count)
                                            : scalar<std::uint64_t>(count);
}

// The other optimizers need a step even while it is 0.
bool is_sgd(const ParameterState& parameter) {
  return parameter.slots.size() == 1 && parameter.slots.contains("momentum_buffer");
}

void add_all(statedict::Dict& dict, const NamedValues& values) {
  for (const auto& [key, value] : values) dict.add(key, Checkpoint(value));
}

List describe_groups(const std::vector<OptimizerState::Group>& groups, std::size_t parameters) {
  if (groups.empty() && parameters > 0) {
    fail(ErrorKind::invalid_argument,
         "the optimizer's state has parameters, and no group for them");
  }
  List described;
  std::size_t next = 0;
  for (const OptimizerState::Group& group : groups) {
    std::size_t size = std::max(group.size, group.names.size());
    if (&group == &groups.back() && next + size < parameters) size = parameters - next;
    if (!group.names.empty() && group.names.size() != size) {
      fail(ErrorKind::invalid_argument, "an optimizer's group has {} for {}",
           count_text(group.names.size(), "name"), count_text(size, "parameter"));
    }
    List positions;
    for (std::size_t i = 0; i < size; ++i) positions.add(next++);
    statedict::Dict dict;
    add_all(dict, group.options);
    dict.add(kParametersKey, std::move(positions));
    if (!group.names.empty()) dict.add(kNamesKey, std::vector(group.names));
    described.add(std::move(dict));
  }
  return described;
}

}  // namespace

Checkpoint OptimizerCodec::describe(const OptimizerState& state) {
  statedict::Dict states;
  std::uint64_t highest = 0;
  for (const auto& [position, parameter] : state.parameters_) {
    // Python takes a parameter that has a step to have all its slots.
    if (parameter.slots.empty() && !parameter.only_steps) continue;
    statedict::Dict values;
    const std::uint64_t count = state.steps_of(parameter);
    highest = std::max(highest, count);
    if (count > 0 || !(parameter.uncounted || is_sgd(parameter))) {
      state.plain_steps_ ? values.add(kStepKey, std::uint64_t{count})
                         : values.add(kStepKey, step_tensor(count));
    }
    add_all(values, parameter.slots);
    states.add(position, std::move(values));
  }
  add_all(states, state.shared_);

  statedict::Dict root;
  root.add(kStateKey, std::move(states));
  const std::size_t known = state.parameters_.empty() ? 0 : state.parameters_.rbegin()->first + 1;
  root.add(kGroupsKey, describe_groups(state.groups, std::max(known, state.longest_)));
  if (highest != state.steps) root.add(kStepsKey, std::uint64_t{state.steps});
  add_all(root, state.further_);
  return describe_field(hold(std::move(root)));
}

}  // namespace statedict::detail
