// The learner's side. LibTorch stays inside learner.cpp.
#pragma once

#include <functional>
#include <vector>

#include "actor.hpp"

namespace cartpole {

/// Publishes its weights as version 0, and again after it has learnt from each batch that
/// `next_batch` gives. An empty batch ends it.
void learn(const sd::Channel& channel, const std::function<std::vector<Episode>()>& next_batch);

}  // namespace cartpole
