// The library's own way into the public classes.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/names.hpp"
#include "core/value.hpp"
#include "statedict/checkpoint.hpp"

namespace statedict::detail {

class Slabs;

/// What a `Checkpoint` points at.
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

struct Internal {
  static Checkpoint checkpoint(std::shared_ptr<const Tree> tree, const Value* root,
                               std::string path = {});
  static const Subtree& subtree(const Checkpoint& checkpoint) { return *checkpoint.subtree_; }

  static Entry entry(std::string_view name, TensorPtr tensor);
  static const TensorPtr& tensor(const Entry& entry) { return entry.tensor_; }

  /// A tensor whose every byte the caller is about to write.
  static Tensor uninitialized(DType dtype, Shape shape, Slabs* slabs = nullptr);
  /// A view that does not keep `tensor` alive.
  static TensorView borrow(const Tensor& tensor) { return tensor.borrow(); }
};

}  // namespace statedict::detail
