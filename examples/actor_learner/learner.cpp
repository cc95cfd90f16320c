// A policy gradient with PPO's clipped ratio, which allows for episodes from older weights.
#include "learner.hpp"

#include <ATen/Parallel.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>

#include "statedict/torch.hpp"

namespace cartpole {
namespace {

struct Net : torch::nn::Module {
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(kObservations, kHidden));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(kHidden, 1));

  torch::Tensor forward(const torch::Tensor& states) {
    return head(hidden(states).tanh()).squeeze(1);
  }
};

struct Batch {
  torch::Tensor states, directions, chances, advantages;
};

Batch to_tensors(const std::vector<Episode>& episodes) {
  constexpr float kDiscount = 0.98F;
  std::vector<float> states, directions, chances, returns;
  for (const Episode& episode : episodes) {
    // Each step earns 1. A pole that still stands at the end counts as standing for ever.
    float earned = episode.size() == kLongestEpisode ? 1 / (1 - kDiscount) : 0;
    for (auto step = episode.rbegin(); step != episode.rend(); ++step) {
      states.insert(states.end(), step->state.begin(), step->state.end());
      directions.push_back(step->right ? 1 : -1);
      chances.push_back(step->chance);
      returns.push_back(earned = 1 + kDiscount * earned);
    }
  }
  const torch::Tensor gains = torch::tensor(returns);
  return {torch::tensor(states).view({-1, kObservations}), torch::tensor(directions),
          torch::tensor(chances), (gains - gains.mean()) / (gains.std() + 1e-6)};
}

torch::Tensor loss(Net& net, const Batch& batch) {
  const torch::Tensor ratio =
      (net.forward(batch.states) * batch.directions).sigmoid() / batch.chances;
  return -torch::min(ratio * batch.advantages, ratio.clamp(0.8, 1.2) * batch.advantages).mean();
}

}  // namespace

void learn(const sd::Channel& channel, const std::function<std::vector<Episode>()>& next_batch) {
  at::set_num_threads(1);  // The actors need the other CPUs.
  at::manual_seed(0);
  Net net;
  torch::optim::Adam optimizer(net.parameters(), torch::optim::AdamOptions(0.01));
  for (std::uint64_t version = 0;; ++version) {
    channel.publish(net, version);
    const std::vector<Episode> episodes = next_batch();
    if (episodes.empty()) return;
    const Batch batch = to_tensors(episodes);
    for (int pass = 0; pass < 4; ++pass) {
      optimizer.zero_grad();
      loss(net, batch).backward();
      optimizer.step();
    }
  }
}

}  // namespace cartpole
