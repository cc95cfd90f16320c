// Adam, written by hand, that stops and resumes as `torch.optim.Adam`.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <statedict/statedict.hpp>
#include <stdexcept>
#include <utility>
#include <vector>

namespace regression {

namespace sd = statedict;

class Adam {
 public:
  explicit Adam(std::vector<sd::Tensor*> parameters) : parameters_(std::move(parameters)) {
    for (const sd::Tensor* parameter : parameters_) {
      first_.emplace_back(sd::DType::float32, parameter->shape());
      second_.emplace_back(sd::DType::float32, parameter->shape());
    }
  }

  void step(const std::vector<sd::Tensor>& gradients) {
    const auto steps = static_cast<double>(++steps_);
    const double rate = lr_ / (1 - std::pow(betas_.first, steps));
    const double correction = std::sqrt(1 - std::pow(betas_.second, steps));
    for (std::size_t p = 0; p < parameters_.size(); ++p) {
      const std::span values = parameters_[p]->values<float>();
      const std::span m = first_[p].values<float>();
      const std::span v = second_[p].values<float>();
      for (std::size_t i = 0; i < values.size(); ++i) {
        const double g = gradients[p].values<float>()[i] + weight_decay_ * values[i];
        m[i] = static_cast<float>(betas_.first * m[i] + (1 - betas_.first) * g);
        v[i] = static_cast<float>(betas_.second * v[i] + (1 - betas_.second) * g * g);
        values[i] -= static_cast<float>(rate * m[i] / (std::sqrt(v[i]) / correction + eps_));
      }
    }
  }

  /// For a new optimizer, whose moments are still zero.
  void resume(const sd::OptimizerState& state) {
    const sd::OptimizerState::Group& group = state.groups.at(0);
    if (state.groups.size() > 1 || group["amsgrad"].as<bool>() || group["maximize"].as<bool>() ||
        group["decoupled_weight_decay"].as<bool>()) {
      throw std::runtime_error("the run uses an option that this Adam lacks");
    }
    state.place("exp_avg", first_);
    state.place("exp_avg_sq", second_);
    steps_ = state.steps;
    lr_ = group["lr"].as<double>();
    betas_ = {group["betas"][0].as<double>(), group["betas"][1].as<double>()};
    eps_ = group["eps"].as<double>();
    weight_decay_ = group["weight_decay"].as<double>();
  }

  /// Refers to the moments, so save it before the next step.
  [[nodiscard]] sd::OptimizerState state() const {
    sd::OptimizerState state;
    state.steps = steps_;
    state.borrow("exp_avg", first_);
    state.borrow("exp_avg_sq", second_);
    state.groups[0].set("lr", lr_).set("betas", betas_).set("eps", eps_);
    state.groups[0].set("weight_decay", weight_decay_).set("decoupled_weight_decay", false);
    state.groups[0].set("amsgrad", false).set("maximize", false);
    return state;
  }

 private:
  std::vector<sd::Tensor*> parameters_;
  std::vector<sd::Tensor> first_;
  std::vector<sd::Tensor> second_;
  std::uint64_t steps_ = 0;
  double lr_ = 1e-3;
  std::pair<double, double> betas_ = {0.9, 0.999};
  double eps_ = 1e-8;
  double weight_decay_ = 0;
};

}  // namespace regression
