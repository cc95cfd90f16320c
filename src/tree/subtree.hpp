// What a `Checkpoint` points at: one node of a tree, and the names below it.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tensor/internal.hpp"
#include "tree/names.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

struct Subtree {
  std::shared_ptr<const Tree> tree;
  const Value* root = nullptr;
  std::string path;  ///< From the file's root, for messages.

  mutable std::mutex mutex;
  mutable std::optional<Names> cached_names;
  mutable std::optional<std::vector<Entry>> entries;

  /// Every leaf and branch, named once and kept. Throws as `name_values` does.
  [[nodiscard]] const Names& names() const;

  /// "run.ckpt", or "run.ckpt[model]".
  [[nodiscard]] std::string description() const;
};

}  // namespace statedict::detail
