// The actors' side: a pole to balance on a cart, and a policy made of plain structs.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "statedict/statedict.hpp"

namespace cartpole {

namespace sd = statedict;

inline constexpr int kObservations = 4;
inline constexpr int kHidden = 32;
inline constexpr std::size_t kLongestEpisode = 200;

/// The cart's position and speed, and the pole's angle and angular speed.
using State = std::array<float, kObservations>;

/// Pushes the cart for 20 ms. False once the pole has fallen or the cart has left the track.
inline bool push(State& state, bool right) {
  constexpr float kGravity = 9.8F;
  constexpr float kMass = 1.1F;
  constexpr float kPoleMass = 0.1F;
  constexpr float kHalfLength = 0.5F;
  constexpr float kSeconds = 0.02F;
  const auto [position, speed, angle, spin] = state;
  const float sine = std::sin(angle);
  const float cosine = std::cos(angle);
  const float drive =
      ((right ? 10.0F : -10.0F) + kPoleMass * kHalfLength * spin * spin * sine) / kMass;
  const float turn = (kGravity * sine - cosine * drive) /
                     (kHalfLength * (4.0F / 3 - kPoleMass * cosine * cosine / kMass));
  const float acceleration = drive - kPoleMass * kHalfLength * turn * cosine / kMass;
  state = {position + kSeconds * speed, speed + kSeconds * acceleration, angle + kSeconds * spin,
           spin + kSeconds * turn};
  return std::abs(state[0]) < 2.4F && std::abs(state[2]) < 0.21F;
}

template <int In, int Out>
struct Linear {
  std::array<float, In * Out> weight{};
  std::array<float, Out> bias{};

  static void statedict_fields(auto& self, auto& field) {
    field("weight", sd::shaped(self.weight, {Out, In}));
    field("bias", self.bias);
  }

  std::array<float, Out> operator()(const std::array<float, In>& x) const {
    std::array<float, Out> y = bias;
    for (int row = 0; row < Out; ++row) {
      for (int column = 0; column < In; ++column) y[row] += weight[row * In + column] * x[column];
    }
    return y;
  }
};

/// The names are those of the learner's module.
struct Policy {
  Linear<kObservations, kHidden> hidden;
  Linear<kHidden, 1> head;
  STATEDICT_FIELDS(Policy, hidden, head)

  [[nodiscard]] float chance_of_right(const State& state) const {
    std::array<float, kHidden> features = hidden(state);
    for (float& feature : features) feature = std::tanh(feature);
    return 1 / (1 + std::exp(-head(features)[0]));
  }
};

struct Step {
  State state;
  bool right;
  float chance;  ///< That the policy gave to what it did.
};

using Episode = std::vector<Step>;

inline Episode play(const Policy& policy, std::mt19937& random) {
  State state;
  for (float& value : state) value = std::uniform_real_distribution(-0.05F, 0.05F)(random);
  Episode episode;
  do {
    const float chance = policy.chance_of_right(state);
    const bool right = std::bernoulli_distribution(chance)(random);
    episode.push_back({state, right, right ? chance : 1 - chance});
  } while (push(state, episode.back().right) && episode.size() < kLongestEpisode);
  return episode;
}

}  // namespace cartpole
