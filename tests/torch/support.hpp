// What the LibTorch tests share.
#pragma once

#include <gmock/gmock.h>
#include <torch/nn/modules.h>
#include <torch/optim.h>

#include "statedict/torch.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace statedict::test {

namespace nn = torch::nn;
namespace optim = torch::optim;

inline Checkpoint python_file(const std::string& name) {
  return open(fixture("training/" + name + ".pt"));
}

inline torch::Tensor torch_tensor(const Checkpoint& source) {
  torch::Tensor tensor;
  load(tensor, source);
  return tensor;
}

/// The model of the runs in tests/fixtures/training.py.
inline nn::Sequential two_layers(int outputs = 2) {
  return nn::Sequential(nn::Linear(3, 3), nn::Linear(3, outputs));
}

/// The five optimizers by Python's names, with options that no test saves.
inline std::unique_ptr<optim::Optimizer> make_optimizer(
    const std::string& name, const std::vector<optim::OptimizerParamGroup>& groups) {
  if (name == "SGD") return std::make_unique<optim::SGD>(groups, optim::SGDOptions(7));
  if (name == "Adam") return std::make_unique<optim::Adam>(groups);
  if (name == "AdamW") return std::make_unique<optim::AdamW>(groups);
  if (name == "RMSprop") return std::make_unique<optim::RMSprop>(groups);
  return std::make_unique<optim::Adagrad>(groups);
}

/// A training run with dropout, two groups and a schedule. tests/reference/test_training.py has its
/// twin.
struct Training : nn::Module {
  explicit Training(const std::string& optimizer_name)
      : optimizer(make_optimizer(optimizer_name, {{{late, rare, never}}, {layers->parameters()}})),
        scheduler(*optimizer, 4, 0.5) {}

  void run(int steps) {
    for (const int end = step + steps; step < end; ++step) {
      const torch::Tensor x = torch::randn({8, 4});
      torch::Tensor y = layers->forward(x);
      if (step >= 8) y = y + late;
      if (step % 3 == 0) y = y + rare;
      optimizer->zero_grad();
      (y - x.slice(1, 0, 2).sin()).square().mean().backward();
      optimizer->step();
      scheduler.step();
    }
  }

  Dict all() {
    return {{"model", static_cast<nn::Module&>(*this)},
            {"optimizer", with_names(*optimizer, *this)},
            {"scheduler", scheduler},
            {"step", step},
            {"rng", torch::globalContext().defaultGenerator(torch::kCPU)}};
  }

  torch::Tensor late = register_parameter("late", torch::randn(2));
  torch::Tensor rare = register_parameter("rare", torch::randn(2));
  torch::Tensor never = register_parameter("never", torch::randn(2));
  nn::Sequential layers = register_module(
      "layers", nn::Sequential(nn::Linear(4, 6), nn::Tanh(), nn::Dropout(0.25), nn::Linear(6, 2)));
  std::unique_ptr<optim::Optimizer> optimizer;
  optim::StepLR scheduler;
  int step = 0;
};

}  // namespace statedict::test
