// The last part of opening: what the files beside a checkpoint say about its model.
#pragma once

#include <memory>
#include <span>

#include "statedict/open.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

struct Home;

/// `opened` is the root of `tree`, which no other thread has seen yet.
Checkpoint know_model(const std::shared_ptr<Tree>& tree, const Checkpoint& opened,
                      std::span<const Home> homes, const OpenOptions& options);

/// The last step of opening: `recover_names` for a llama.cpp model. It is apart, so that a program
/// that cannot ask for it does not link the families.
Checkpoint with_own_names(const Checkpoint& opened, const OpenOptions& options);

}  // namespace statedict::detail
