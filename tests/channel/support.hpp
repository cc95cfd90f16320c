#pragma once

#include <unistd.h>

#include <random>
#include <string>

#include "support/tensors.hpp"
#include "tree/subtree.hpp"

namespace statedict::test {

/// A name that no other test run has. Its channel is removed at the end.
struct ChannelName {
  std::string text =
      "test-" + std::to_string(getpid()) + '-' + std::to_string(std::random_device()());
  ~ChannelName() { Channel::remove(text); }
};

/// {"thing": lib.Thing(tensor([0, 1]), <the root>)}
inline Checkpoint cyclic_checkpoint() {
  using namespace detail;
  const auto tree = std::make_shared<Tree>();
  Value* const root = tree->add(detail::Dict{});
  const Value* const tensor = tree->add(lazy_tensor(TensorView(iota({2}))));
  const Value* const object = tree->add(Object{"lib.Thing", {tensor, root}});
  root->get<detail::Dict>()->items = {{tree->add(std::string("thing")), object}};
  return Internal::checkpoint(tree, root);
}

}  // namespace statedict::test
