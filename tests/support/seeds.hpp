#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>

namespace statedict::test {

/// Tries a property with 100 seeds, and stops at the first that fails.
inline void for_each_seed(const std::function<void(std::mt19937_64& random)>& property) {
  for (unsigned seed = 0; seed < 100 && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937_64 random(seed);
    property(random);
  }
}

}  // namespace statedict::test
