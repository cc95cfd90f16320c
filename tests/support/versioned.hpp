// Weights that encode their version, so that a torn or stale update shows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "statedict/fields.hpp"

namespace statedict::test {

struct Versioned {
  std::vector<std::vector<std::uint64_t>> layers;
  std::uint64_t step = 0;
  STATEDICT_FIELDS(Versioned, layers, step)

  explicit Versioned(std::uint64_t version = 0, std::size_t width = 4096)
      : layers(3, std::vector<std::uint64_t>(width)) {
    set(version);
  }

  void set(std::uint64_t version) {
    for (auto& layer : layers) std::ranges::fill(layer, version);
    step = version;
  }

  [[nodiscard]] bool is(std::uint64_t version) const {
    return step == version && std::ranges::all_of(layers, [&](const auto& layer) {
             return layer == std::vector<std::uint64_t>(layer.size(), version);
           });
  }
};

}  // namespace statedict::test
