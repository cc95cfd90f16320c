// Where each of LibTorch's optimizers keeps its options and its state, under Python's names.
#pragma once

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <memory>
#include <optional>
#include <tuple>
#include <variant>
#include <vector>

#include "statedict/optimizer_state.hpp"

namespace statedict::bridge {

namespace optim = torch::optim;

using Betas = std::tuple<double, double>;

struct Option {
  const char* name;
  std::variant<double*, bool*, Betas*> value;
};

struct Slot {
  const char* name;
  at::Tensor* tensor;
  bool needed = true;  ///< By the next step, with these options.
};

/// One parameter's state.
struct Members {
  std::int64_t* step;  ///< Null for SGD.
  std::vector<Slot> slots;
};

inline std::vector<Option> options_of(optim::SGDOptions& o) {
  return {{"lr", &o.lr()},
          {"momentum", &o.momentum()},
          {"dampening", &o.dampening()},
          {"weight_decay", &o.weight_decay()},
          {"nesterov", &o.nesterov()}};
}
inline Members members_of(optim::SGDParamState& s, const optim::SGDOptions&) {
  return {nullptr, {{"momentum_buffer", &s.momentum_buffer()}}};
}

// Adam's and AdamW's.
template <class Options>
std::vector<Option> options_of(Options& o) {
  return {{"lr", &o.lr()},
          {"betas", &o.betas()},
          {"eps", &o.eps()},
          {"weight_decay", &o.weight_decay()},
          {"amsgrad", &o.amsgrad()}};
}
template <class State, class Options>
Members members_of(State& s, const Options& o) {
  return {&s.step(),
          {{"exp_avg", &s.exp_avg()},
           {"exp_avg_sq", &s.exp_avg_sq()},
           {"max_exp_avg_sq", &s.max_exp_avg_sq(), o.amsgrad()}}};
}

inline std::vector<Option> options_of(optim::RMSpropOptions& o) {
  return {{"lr", &o.lr()},   {"momentum", &o.momentum()}, {"alpha", &o.alpha()},
          {"eps", &o.eps()}, {"centered", &o.centered()}, {"weight_decay", &o.weight_decay()}};
}
inline Members members_of(optim::RMSpropParamState& s, const optim::RMSpropOptions& o) {
  return {&s.step(),
          {{"square_avg", &s.square_avg()},
           {"momentum_buffer", &s.momentum_buffer(), o.momentum() > 0},
           {"grad_avg", &s.grad_avg(), o.centered()}}};
}

inline std::vector<Option> options_of(optim::AdagradOptions& o) {
  return {{"lr", &o.lr()},
          {"lr_decay", &o.lr_decay()},
          {"eps", &o.eps()},
          {"weight_decay", &o.weight_decay()},
          {"initial_accumulator_value", &o.initial_accumulator_value()}};
}
inline Members members_of(optim::AdagradParamState& s, const optim::AdagradOptions&) {
  return {&s.step(), {{"sum", &s.sum()}}};
}

/// The keys of a Python group that LibTorch has no place for, such as the `initial_lr` that
/// Python's schedulers need. They ride on the group's options until it is saved again.
struct Carried {
  virtual ~Carried() = default;
  detail::NamedValues values;
};

/// One kind of optimizer.
class Rule {
 public:
  Rule(const char* class_name, std::optional<bool> decoupled_decay)
      : name(class_name), decoupled(decoupled_decay) {}
  virtual ~Rule() = default;

  [[nodiscard]] virtual std::vector<Option> options(optim::OptimizerOptions& group) const = 0;
  [[nodiscard]] virtual Members members(optim::OptimizerParamState& state,
                                        const optim::OptimizerOptions& group) const = 0;
  [[nodiscard]] virtual std::unique_ptr<optim::OptimizerParamState> new_state() const = 0;
  /// A copy of the options that is also a `Carried`.
  [[nodiscard]] virtual std::unique_ptr<optim::OptimizerOptions> carrying(
      const optim::OptimizerOptions& group) const = 0;
  virtual void assign(optim::OptimizerOptions& to, const optim::OptimizerOptions& from) const = 0;

  const char* name;
  std::optional<bool> decoupled;  ///< Python's `decoupled_weight_decay`, where it has one.
};

template <class Options, class State>
class RuleOf final : public Rule {
 public:
  using Rule::Rule;

  [[nodiscard]] std::vector<Option> options(optim::OptimizerOptions& group) const override {
    return options_of(static_cast<Options&>(group));
  }
  [[nodiscard]] Members members(optim::OptimizerParamState& state,
                                const optim::OptimizerOptions& group) const override {
    return members_of(static_cast<State&>(state), static_cast<const Options&>(group));
  }
  [[nodiscard]] std::unique_ptr<optim::OptimizerParamState> new_state() const override {
    return std::make_unique<State>();
  }
  [[nodiscard]] std::unique_ptr<optim::OptimizerOptions> carrying(
      const optim::OptimizerOptions& group) const override {
    return std::make_unique<Carrying>(static_cast<const Options&>(group));
  }
  void assign(optim::OptimizerOptions& to, const optim::OptimizerOptions& from) const override {
    static_cast<Options&>(to) = static_cast<const Options&>(from);
  }

 private:
  struct Carrying final : Options, Carried {
    explicit Carrying(const Options& plain) : Options(plain) {}
    [[nodiscard]] std::unique_ptr<optim::OptimizerOptions> clone() const override {
      return std::make_unique<Carrying>(*this);
    }
  };
};

/// Throws `ErrorKind::unsupported` for any but the five.
inline const Rule& rule_of(const optim::Optimizer& optimizer) {
  static const RuleOf<optim::SGDOptions, optim::SGDParamState> sgd("SGD", {});
  static const RuleOf<optim::AdamOptions, optim::AdamParamState> adam("Adam", false);
  static const RuleOf<optim::AdamWOptions, optim::AdamWParamState> adamw("AdamW", true);
  static const RuleOf<optim::RMSpropOptions, optim::RMSpropParamState> rmsprop("RMSprop", {});
  static const RuleOf<optim::AdagradOptions, optim::AdagradParamState> adagrad("Adagrad", {});
  if (dynamic_cast<const optim::SGD*>(&optimizer) != nullptr) return sgd;
  if (dynamic_cast<const optim::Adam*>(&optimizer) != nullptr) return adam;
  if (dynamic_cast<const optim::AdamW*>(&optimizer) != nullptr) return adamw;
  if (dynamic_cast<const optim::RMSprop*>(&optimizer) != nullptr) return rmsprop;
  if (dynamic_cast<const optim::Adagrad*>(&optimizer) != nullptr) return adagrad;
  throw Error(ErrorKind::unsupported,
              c10::str(c10::demangle(typeid(optimizer).name()),
                       " is none of SGD, Adam, AdamW, RMSprop and Adagrad; move its state through "
                       "an OptimizerState"));
}

}  // namespace statedict::bridge
