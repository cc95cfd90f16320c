// Checks a file's state against an optimizer that exists, and pairs their parameters.

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "items/pattern.hpp"
#include "items/wrappers.hpp"
#include "load/report.hpp"
#include "optimizer/layout.hpp"
#include "statedict/optimizer_state.hpp"

namespace statedict::detail {
namespace {

using Group = OptimizerState::Group;

void expect_same_rule(const OptimizerState& state, const OptimizerSpec& spec) {
  constexpr std::string_view kOther = "the file has another optimizer's state";
  for (const std::string& slot : state.slots()) {
    if (std::ranges::count(spec.slots, slot) > 0) continue;
    fail(ErrorKind::mismatch, "{}: it keeps {}, and {} keeps {}", kOther, list_text(state.slots()),
         spec.name, list_text(spec.slots));
  }
  for (const Group& group : state.groups) {
    std::vector<std::string> lacking = spec.options;
    std::erase_if(lacking, [&](const std::string& key) { return group.options.contains(key); });
    if (lacking.empty()) continue;
    fail(ErrorKind::mismatch, "{}: it lacks {}'s {}", kOther, spec.name, list_text(lacking));
  }
}

std::string sizes_text(const std::vector<std::size_t>& sizes) {
  std::string total = count_text(std::reduce(sizes.begin(), sizes.end()), "parameter");
  if (sizes.size() == 1) return total;
  return fmt::format("{} in groups of {}", total, shape_text(Shape(sizes.begin(), sizes.end())));
}

void expect_same_sizes(const std::vector<Group>& groups, const OptimizerSpec& spec) {
  std::vector<std::size_t> sizes(groups.size());
  std::ranges::transform(groups, sizes.begin(), &Group::size);
  if (sizes == spec.group_sizes) return;
  fail(ErrorKind::mismatch,
       "the optimizer has {}, the file {}; build it from the same parameters, in the same groups",
       sizes_text(spec.group_sizes), sizes_text(sizes));
}

// For each of the file's parameters, its position in the optimizer.
std::vector<std::size_t> positions_by_name(const std::vector<Group>& groups,
                                           const OptimizerSpec& spec, const Remap& remap) {
  std::vector<Substitution> rules;
  for (const auto& [pattern, replacement] : remap)
    rules.emplace_back(Pattern(pattern), replacement);
  std::vector<bool> paired(std::reduce(spec.group_sizes.begin(), spec.group_sizes.end()));
  std::vector<std::size_t> positions;
  std::vector<Problem> problems;
  for (const Group& group : groups) {
    for (std::string name : group.names) {
      for (const Substitution& rule : rules) name = rule.apply(name);
      auto found = spec.positions.find(name);
      if (found == spec.positions.end()) {
        found = spec.positions.find(without_wrappers(name, true));
      }
      if (found == spec.positions.end()) {
        problems.push_back({name, "not among the optimizer's parameters"});
      } else if (paired[found->second]) {
        problems.push_back({name, "the file has this parameter twice"});
      } else {
        paired[found->second] = true;
        positions.push_back(found->second);
      }
    }
  }
  for (const auto& [name, position] : spec.positions) {
    if (!paired[position]) problems.push_back({name, "not among the file's param_names"});
  }
  if (!problems.empty()) fail_with(ErrorKind::mismatch, problems);
  if (positions.size() != paired.size()) expect_same_sizes(groups, spec);
  return positions;
}

// Each of the optimizer's groups takes the options of the one group that its parameters were in.
std::vector<Group> regroup(const std::vector<Group>& groups,
                           const std::vector<std::size_t>& positions,
                           const std::vector<std::size_t>& sizes) {
  std::vector<const Group*> owners(positions.size());
  auto position = positions.begin();
  for (const Group& group : groups) {
    for (std::size_t i = 0; i < group.size; ++i) owners[*position++] = &group;
  }
  std::vector<Group> result;
  std::span rest(owners);
  for (const std::size_t size : sizes) {
    const std::span own = rest.first(size);
    rest = rest.subspan(size);
    const Group* from = size > 0 ? own[0] : nullptr;
    if (size == 0 && result.size() < groups.size()) from = &groups[result.size()];
    if (from == nullptr || std::ranges::count(own, from) != std::ssize(own)) {
      fail(ErrorKind::mismatch,
           "the optimizer's group {} is not within one of the file's groups; group the parameters "
           "as the file does",
           result.size());
    }
    result.push_back({.size = size, .options = from->options});
  }
  return result;
}

}  // namespace

OptimizerState OptimizerCodec::open(const Checkpoint& source, const OptimizerSpec& spec,
                                    const LoadOptions& options) {
  OptimizerState state = parse(find_optimizer(source, options));
  expect_same_rule(state, spec);
  for (const auto& [position, parameter] : state.parameters_) {
    if (!spec.counts_steps || !parameter.uncounted) continue;
    fail(ErrorKind::mismatch, "parameter {} has state but no step, which {} needs", position,
         spec.name);
  }
  const auto is_named = [](const Group& group) { return group.names.size() == group.size; };
  if (spec.positions.empty() || !std::ranges::all_of(state.groups, is_named)) {
    expect_same_sizes(state.groups, spec);
    return state;
  }
  const std::vector<std::size_t> positions = positions_by_name(state.groups, spec, options.remap);
  state.groups = regroup(state.groups, positions, spec.group_sizes);
  for (auto& [position, parameter] : std::exchange(state.parameters_, {})) {
    state.parameters_.emplace(positions[position], std::move(parameter));
  }
  return state;
}

}  // namespace statedict::detail
