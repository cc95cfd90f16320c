// Some values cannot be read piece by piece at a fair price. A transfer then produces them once,
// holds them while its threads share them, and lets them go before it holds the next:
//
// - a derived storage that can only be computed whole;
// - a storage that is read out of its order, and is compressed, on a device or coarsely derived;
// - a scattered tensor that a kernel or a device needs in row-major chunks.
#pragma once

#include <unordered_map>
#include <vector>

#include "tensor/derived.hpp"

namespace statedict::detail {

/// Either a storage's bytes, or a tensor's elements in row-major order.
struct Hold {
  StoragePtr storage;
  TensorPtr tensor;
  /// Producing it needs only holds of lower levels.
  int level;

  [[nodiscard]] const void* key() const {
    return storage ? static_cast<const void*>(storage.get()) : tensor.get();
  }
  [[nodiscard]] std::uint64_t bytes() const { return storage ? storage->size() : tensor->nbytes(); }
  [[nodiscard]] bool is_whole() const {
    return storage && storage->as_derived() != nullptr && storage->as_derived()->is_whole();
  }
};

/// Finds what one job must hold. Its functions open inputs, and throw past the expansion limit.
class HoldFinder {
 public:
  /// The job reads `tensor` by boxes, in the order of `strides`.
  void read_by_boxes(const LazyTensor& tensor, Extents strides);
  /// The job reads `tensor` in no order at all.
  void read_by_tiles(const LazyTensor& tensor);
  /// The job reads `tensor` in row-major chunks.
  void read_by_chunks(const TensorPtr& tensor);

  /// The job only checks `tensor`, for which the kernels that may refuse their inputs must run.
  void check(const LazyTensor& tensor);

  [[nodiscard]] const std::vector<Hold>& holds() const { return holds_; }

  /// Whether the job goes through compressed bytes, which threads cannot share out.
  [[nodiscard]] bool is_sequential() const { return is_sequential_; }

  [[nodiscard]] bool uses_tiles() const { return uses_tiles_; }

 private:
  // Each returns the highest level that reading a `share` of its argument needs, or 0.
  int visit_pieces(const LazyTensor& tensor, std::optional<Extents> strides, double share);
  int visit_chunks(const TensorPtr& tensor, double share);
  int visit_storage(const StoragePtr& storage, bool in_order, double share);
  void visit_refusers(const LazyTensor& tensor);
  int add(Hold hold);

  std::vector<Hold> holds_;
  std::unordered_map<const void*, int> levels_;
  std::uint64_t limit_ = 0;
  bool is_sequential_ = false;
  bool uses_tiles_ = false;
};

/// What is being held, by what it stands in for. It does not change while threads read it.
struct Held {
  std::unordered_map<const Storage*, StoragePtr> storages;
  std::unordered_map<const LazyTensor*, LazyTensor> tensors;
};

}  // namespace statedict::detail
