// Puts series into an `OptimizerState`, and gets them out.

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "load/execute.hpp"
#include "load/report.hpp"
#include "model/describe.hpp"
#include "optimizer/layout.hpp"
#include "statedict/optimizer_state.hpp"
#include "tree/subtree.hpp"

namespace statedict {

using namespace detail;

namespace {

// Null if it is absent. Older releases of SGD keep `None` where there is no momentum.
const Checkpoint* value_of(const ParameterState& parameter, std::string_view slot) {
  const auto found = parameter.slots.find(slot);
  const bool absent =
      found == parameter.slots.end() || found->second.kind() == Checkpoint::Kind::none;
  return absent ? nullptr : &found->second;
}

std::vector<NamedField> one_per_parameter(const Field& fields) {
  if (fields.type->list == nullptr) {
    fail(ErrorKind::invalid_argument, "a series is a list with one field per parameter, not {}",
         type_name(fields.type->identify(fields.object)));
  }
  return fields_of(fields);
}

}  // namespace

Checkpoint OptimizerState::Group::operator[](std::string_view option) const {
  if (const auto found = options.find(option); found != options.end()) return found->second;
  std::vector<std::string> known;
  known.reserve(options.size());
  for (const auto& [name, value] : options) known.push_back(name);
  fail(ErrorKind::not_found, "the parameter group has no option '{}'; it has {}", printable(option),
       known.empty() ? "none" : list_text(known, 16));
}

void OptimizerState::put(const std::string& slot, Series series) {
  List owner;
  for (std::optional<Tensor>& tensor : series) owner.add(std::move(tensor));
  borrow(slot, owner);
}

void OptimizerState::borrow_fields(const std::string& slot, const Field& fields) {
  if (slot == kStepKey) {
    fail(ErrorKind::invalid_argument, "'step' is no slot; use steps or set_parameter_steps");
  }
  std::vector<Checkpoint> series;
  for (NamedField& element : one_per_parameter(fields)) {
    if (!element.field.owner) element.field.owner = fields.owner;
    series.push_back(describe(element.field));
  }
  remove(slot);
  for (std::size_t i = 0; i < series.size(); ++i) {
    if (series[i].kind() != Checkpoint::Kind::none) parameters_[i].slots.emplace(slot, series[i]);
  }
  longest_ = std::max(longest_, series.size());
}

OptimizerState::Series OptimizerState::take(std::string_view slot, std::size_t count) {
  expect_at_most(count);
  Series series(count);
  for (const auto& [position, parameter] : parameters_) {
    if (const Checkpoint* value = value_of(parameter, slot)) series[position] = value->as<Tensor>();
  }
  remove(slot);
  return series;
}

LoadReport OptimizerState::place_fields(std::string_view slot, const Field& fields,
                                        const LoadOptions& options) const {
  const std::vector<NamedField> elements = one_per_parameter(fields);
  if (elements.empty() && !slots().empty()) {
    fail(ErrorKind::mismatch, "the list is empty; give it one field for each parameter first");
  }
  expect_at_most(elements.size());
  Bindings source;
  Bindings destination;
  std::vector<std::string> absent;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    std::string name = fmt::format("{}.{}.{}", kStateKey, i, slot);
    if (contains(slot, i)) {
      source.add(name, *value_of(parameters_.at(i), slot));
      destination.add(name, elements[i].field);
    } else {
      absent.push_back(std::move(name));
    }
  }
  LoadReport report;
  if (absent.size() < elements.size()) {
    const Checkpoint values = describe(hold(source));
    LoadPlan plan = plan_load(hold(destination), values, {.top_level_key = ""});
    report = review(plan, {});
    execute(plan.match, {}, values,
            {.verify_checksums = options.verify_checksums, .threads = options.threads}, report);
  } else if (const std::vector<std::string> known = slots(); !known.empty()) {
    fail(ErrorKind::not_found, "the state has no slot '{}', only {}; is it another optimizer's?",
         printable(slot), list_text(known));
  }
  report.missing = std::move(absent);
  return report;
}

void OptimizerCodec::place(const OptimizerState& state, std::string_view slot, const Field& fields,
                           const LoadOptions& options) {
  state.place_fields(slot, fields, options);
}

std::vector<std::string> OptimizerState::slots() const {
  std::set<std::string_view> names;
  for (const auto& [position, parameter] : parameters_) {
    for (const auto& [slot, value] : parameter.slots) {
      if (value.kind() != Checkpoint::Kind::none) names.insert(slot);
    }
  }
  return {names.begin(), names.end()};
}

bool OptimizerState::contains(std::string_view slot, std::size_t parameter) const {
  const auto found = parameters_.find(parameter);
  return found != parameters_.end() && value_of(found->second, slot) != nullptr;
}

std::vector<std::uint64_t> OptimizerState::parameter_steps(std::size_t count) const {
  expect_at_most(count);
  std::vector<std::uint64_t> counts(count);
  for (const auto& [position, parameter] : parameters_) {
    if (position < count) counts[position] = steps_of(parameter);
  }
  return counts;
}

void OptimizerState::set_parameter_steps(const std::vector<std::uint64_t>& counts) {
  expect_at_most(counts.size());
  steps = counts.empty() ? 0 : std::ranges::max(counts);
  for (std::size_t i = 0; i < counts.size(); ++i) parameters_[i].lag = steps - counts[i];
}

void OptimizerState::remove(std::string_view slot) {
  const std::string key(slot);
  for (auto& [position, parameter] : parameters_) parameter.slots.erase(key);
}

void OptimizerState::expect_at_most(std::size_t count) const {
  for (auto later = parameters_.lower_bound(count); later != parameters_.end(); ++later) {
    if (later->second.slots.empty() && !later->second.only_steps) continue;
    fail(ErrorKind::mismatch,
         "there is state for parameter {}, but the optimizer has {}; is it another model's?",
         later->first, count_text(count, "parameter"));
  }
}

std::uint64_t OptimizerState::steps_of(const ParameterState& parameter) const {
  if (parameter.lag) return steps - std::min(steps, *parameter.lag);
  return parameter.slots.empty() ? 0 : steps;
}

}  // namespace statedict
