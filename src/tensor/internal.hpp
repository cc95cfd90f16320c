// The library's own way into the public classes.
#pragma once

#include <memory>
#include <string>

#include "statedict/checkpoint.hpp"
#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

class Slabs;
class Tree;
struct Value;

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
