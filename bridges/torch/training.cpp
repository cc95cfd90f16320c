// LibTorch's optimizers, schedulers and generators as fields. `OptimizerState` knows the layout.

#include <torch/optim/schedulers/lr_scheduler.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "errors.hpp"
#include "optimizers.hpp"
#include "statedict/torch.hpp"

namespace statedict {
namespace {

using namespace bridge;
using detail::OptimizerCodec;
using Group = OptimizerState::Group;

constexpr const char* kDecoupled = "decoupled_weight_decay";
constexpr const char* kMaximize = "maximize";

void* key_of(const at::Tensor& parameter) { return parameter.unsafeGetTensorImpl(); }

// In the order of the file: through all the groups.
std::vector<at::Tensor> parameters_of(const optim::Optimizer& optimizer) {
  std::vector<at::Tensor> all;
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    all.insert(all.end(), group.params().begin(), group.params().end());
  }
  return all;
}

// Each parameter's names, of which a tied one has several.
std::vector<std::vector<std::string>> names_of(const std::vector<at::Tensor>& parameters,
                                               const torch::nn::Module& module) {
  std::unordered_map<void*, std::vector<std::string>> known;
  for (const auto& item : module.named_parameters()) {
    known[key_of(item.value())].push_back(item.key());
  }
  std::vector<std::vector<std::string>> names;
  for (const at::Tensor& parameter : parameters) {
    if (names.emplace_back(known[key_of(parameter)]).empty()) {
      throw Error(ErrorKind::invalid_argument,
                  c10::str("the optimizer's parameter ", names.size() - 1, " is not in ",
                           module.name(), "; give with_names a module that has them all"));
    }
  }
  return names;
}

Group describe_group(const Rule& rule, const optim::OptimizerParamGroup& own) {
  Group group{.size = own.params().size()};
  if (const auto* carried = dynamic_cast<const Carried*>(&own.options())) {
    group.options = carried->values;
  }
  const auto options = own.options().clone();
  for (const Option& option : rule.options(*options)) {
    std::visit([&](const auto* value) { group.set(option.name, *value); }, option.value);
  }
  group.set(kMaximize, false);
  // Python's SGD alone would take the lack of this key for False, not for "choose yourself".
  if (rule.name == std::string_view("SGD") && !group.options.contains("fused")) {
    group.set("fused", std::nullopt);
  }
  if (rule.decoupled) group.set(kDecoupled, *rule.decoupled);
  return group;
}

detail::OptimizerSpec outline_of(const Rule& rule, const optim::Optimizer& optimizer,
                                 const torch::nn::Module* module) {
  detail::OptimizerSpec spec;
  spec.name = rule.name;
  const auto options = optimizer.defaults().clone();
  for (const Option& option : rule.options(*options)) spec.options.emplace_back(option.name);
  const auto state = rule.new_state();
  const Members members = rule.members(*state, *options);
  for (const Slot& slot : members.slots) spec.slots.emplace_back(slot.name);
  spec.counts_steps = members.step != nullptr;
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    spec.group_sizes.push_back(group.params().size());
  }
  if (module == nullptr) return spec;
  const auto names = names_of(parameters_of(optimizer), *module);
  for (std::size_t i = 0; i < names.size(); ++i) {
    for (const std::string& name : names[i]) spec.positions.emplace(name, i);
  }
  return spec;
}

void read_option(const Checkpoint& source, double& value) { value = source.as<double>(); }
void read_option(const Checkpoint& source, bool& value) { value = source.as<bool>(); }
void read_option(const Checkpoint& source, Betas& value) {
  value = {source[0].as<double>(), source[1].as<double>()};
}

// What Python gives a group that was not told otherwise, and fills in again by itself.
bool is_unset_switch(const std::string& name, const Checkpoint& value) {
  if (name == "foreach" || name == "fused") return value.kind() == Checkpoint::Kind::none;
  return (name == "capturable" || name == "differentiable") && !value.as<bool>();
}

std::unique_ptr<optim::OptimizerOptions> read_group(const Rule& rule, Group group,
                                                    const optim::OptimizerOptions& own) {
  const auto flag = [&](const char* name) -> std::optional<bool> {
    const auto option = group.options.extract(name);
    return option ? std::optional(option.mapped().as<bool>()) : std::nullopt;
  };
  if (flag(kMaximize).value_or(false)) {
    throw Error(ErrorKind::unsupported,
                "the file sets maximize, which LibTorch lacks, so the run would turn around");
  }
  if (const auto decoupled = flag(kDecoupled); decoupled && decoupled != rule.decoupled) {
    throw Error(ErrorKind::mismatch,
                c10::str("the file has another optimizer's state: its ", kDecoupled, " is that of ",
                         *decoupled ? "AdamW" : "Adam", ", not ", rule.name));
  }
  auto options = rule.carrying(own);
  for (const Option& option : rule.options(*options)) {
    std::visit([&](auto* value) { read_option(group[option.name], *value); }, option.value);
    group.options.erase(option.name);
  }
  for (const auto& [name, value] : group.options) {
    if (is_unset_switch(name, value)) continue;
    dynamic_cast<Carried&>(*options).values.emplace(name, snapshot(value));
  }
  return options;
}

// All that a load replaces, built aside.
class Restored {
 public:
  Restored(optim::Optimizer& optimizer, const torch::nn::Module* module, const Checkpoint& source,
           const LoadOptions& options)
      : optimizer_(optimizer), rule_(rule_of(optimizer)) {
    const OptimizerState file =
        OptimizerCodec::open(source, outline_of(rule_, optimizer, module), options);
    const std::vector<std::uint64_t> steps = file.parameter_steps(parameters_of(optimizer).size());
    std::map<std::string, List> series;
    std::size_t position = 0;
    for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
      options_.push_back(read_group(rule_, file.groups[options_.size()], group.options()));
      for (const at::Tensor& parameter : group.params()) {
        for (const Slot& slot : allocate(parameter, file, position, steps[position])) {
          series[slot.name].add(at::Tensor(*slot.tensor));
        }
        ++position;
      }
    }
    for (const std::string& slot : file.slots()) {
      OptimizerCodec::place(file, slot, detail::hold(series[slot]), options);
    }
  }

  void commit() {
    optimizer_.state().swap(states_);
    for (std::size_t i = 0; i < options_.size(); ++i) {
      optim::OptimizerParamGroup& group = optimizer_.param_groups()[i];
      detail::NamedValues& carried = dynamic_cast<Carried&>(*options_[i]).values;
      auto* const own = dynamic_cast<Carried*>(&group.options());
      // In place where that will do, for whoever holds a reference to the options.
      if (own == nullptr && !carried.empty()) {
        group.set_options(std::move(options_[i]));
        continue;
      }
      rule_.assign(group.options(), *options_[i]);
      if (own != nullptr) own->values.swap(carried);
    }
  }

 private:
  // Makes the tensors that the file has for a parameter of the latest group.
  std::vector<Slot> allocate(const at::Tensor& parameter, const OptimizerState& file,
                             std::size_t position, std::uint64_t steps) {
    optim::OptimizerParamState& state = *made_.emplace_back(rule_.new_state());
    const Members members = rule_.members(state, *options_.back());
    const auto in_file = [&](const Slot& slot) { return file.contains(slot.name, position); };
    if (std::ranges::any_of(members.slots, in_file)) {
      for (const Slot& slot : members.slots) {
        if (in_file(slot)) *slot.tensor = at::empty_like(parameter);
        if (in_file(slot) || !slot.needed) continue;
        throw Error(ErrorKind::mismatch, c10::str("parameter ", position, " has no ", slot.name,
                                                  ", which ", rule_.name, " needs"));
      }
      if (!std::in_range<std::int64_t>(steps)) {
        throw Error(ErrorKind::range, c10::str("LibTorch cannot count to step ", steps));
      }
      if (members.step != nullptr) *members.step = static_cast<std::int64_t>(steps);
      states_[key_of(parameter)] = std::move(made_.back());
    } else if (const auto* adagrad = dynamic_cast<optim::AdagradOptions*>(options_.back().get())) {
      // Adagrad alone does not make its state at the first step.
      *members.slots[0].tensor = at::full_like(parameter, adagrad->initial_accumulator_value());
      states_.emplace(key_of(parameter), std::move(made_.back()));
    }
    return members.slots;
  }

  optim::Optimizer& optimizer_;
  const Rule& rule_;
  std::vector<std::unique_ptr<optim::OptimizerOptions>> options_;
  std::vector<std::unique_ptr<optim::OptimizerParamState>> made_;  // Those that no parameter got.
  std::remove_reference_t<decltype(optimizer_.state())> states_;
};

// Reaches the protected members of any scheduler.
struct Scheduler : optim::LRScheduler {
  static auto counter() { return &Scheduler::step_count_; }
  static auto rates() { return &Scheduler::get_current_lrs; }
};

}  // namespace

Checkpoint detail::describe_optimizer(const optim::Optimizer& optimizer,
                                      const torch::nn::Module* names) {
  const bridge::Rule& rule = rule_of(optimizer);
  const std::vector<at::Tensor> parameters = parameters_of(optimizer);
  std::vector<std::vector<std::string>> all_names;
  if (names != nullptr) all_names = names_of(parameters, *names);
  OptimizerState file;
  file.groups.clear();
  std::vector<std::uint64_t> steps;
  std::map<std::string, List> series;
  const auto absent = rule.new_state();
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    file.groups.push_back(describe_group(rule, group));
    for (const at::Tensor& parameter : group.params()) {
      if (names != nullptr) file.groups.back().names.push_back(all_names[steps.size()][0]);
      const auto state = optimizer.state().find(key_of(parameter));
      const Members members = rule.members(
          state != optimizer.state().end() ? *state->second : *absent, group.options());
      steps.push_back(members.step != nullptr ? static_cast<std::uint64_t>(*members.step) : 0);
      for (const Slot& slot : members.slots) {
        const at::Tensor& tensor = *slot.tensor;
        std::optional<at::Tensor> dense;  // SGD's momentum is as sparse as the gradient.
        if (tensor.defined()) dense = tensor.is_sparse() ? tensor.to_dense() : tensor;
        series[slot.name].add(std::move(dense));
      }
    }
  }
  for (auto& [slot, tensors] : series) file.borrow(slot, tensors);
  file.set_parameter_steps(steps);
  return OptimizerCodec::describe(file);
}

std::function<void()> detail::stage_optimizer(optim::Optimizer& optimizer,
                                              const torch::nn::Module* names,
                                              const Checkpoint& source,
                                              const LoadOptions& options) {
  try {
    return translating(ErrorKind::device, [&] {
      const c10::InferenceMode for_training(false);
      const at::NoGradGuard without_grad;
      return [restored = std::make_shared<Restored>(optimizer, names, source, options)] {
        restored->commit();
      };
    });
  } catch (const Error& error) {
    const std::vector<at::Tensor> parameters = parameters_of(optimizer);
    std::set<void*> distinct;
    for (const at::Tensor& parameter : parameters) distinct.insert(key_of(parameter));
    if (distinct.size() == parameters.size()) throw;
    throw Error(error.kind(),
                c10::str(error.what(),
                         "\nThe optimizer has a tied parameter twice, and would "
                         "update it twice; unlike Python's, parameters() repeats it"));
  }
}

// LibTorch's next step uses its counter as it stands, and Python's uses `last_epoch` + 1.
Checkpoint detail::describe_scheduler(const optim::LRScheduler& scheduler) {
  const std::int64_t count = scheduler.*Scheduler::counter();
  List rates;
  for (const double rate : (scheduler.*Scheduler::rates())()) rates.add(+rate);
  return describe_field(hold(statedict::Dict{
      {"last_epoch", count - 1}, {"_step_count", +count}, {"_last_lr", std::move(rates)}}));
}

std::function<void()> detail::stage_scheduler(optim::LRScheduler& scheduler,
                                              const Checkpoint& source) {
  const std::int64_t count = std::int64_t{source["last_epoch"].as<std::int32_t>()} + 1;
  if (count < 0) throw Error(ErrorKind::range, c10::str("last_epoch is ", count - 1));
  return [&scheduler, count] { scheduler.*Scheduler::counter() = static_cast<unsigned>(count); };
}

Checkpoint FieldTraits<at::Generator>::describe(at::Generator& generator) {
  if (!generator.defined()) throw Error(ErrorKind::invalid_argument, "the generator is undefined");
  const std::lock_guard lock(generator.mutex());
  return detail::describe_field(
      detail::hold(detail::translating(ErrorKind::device, [&] { return generator.get_state(); })));
}

std::function<void()> FieldTraits<at::Generator>::stage(at::Generator& generator,
                                                        const Checkpoint& source,
                                                        const LoadOptions&) {
  if (!generator.defined()) throw Error(ErrorKind::invalid_argument, "the generator is undefined");
  const at::Tensor state = at::empty({0}, at::kByte);
  load(state, source);
  try {
    const std::lock_guard lock(generator.mutex());
    generator.clone().set_state(state);
  } catch (const c10::Error& error) {
    throw Error(ErrorKind::mismatch,
                c10::str("the file's random state does not suit a ", generator.device(),
                         " generator: ", error.what_without_backtrace()));
  }
  return [generator, state]() mutable {
    const std::lock_guard lock(generator.mutex());
    generator.set_state(state);
  };
}

}  // namespace statedict
