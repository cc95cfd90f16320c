// A hash table in which tied tensors are one key.
#pragma once

#include <unordered_map>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct TieHash {
  std::size_t operator()(const LazyTensor* tensor) const { return tie_hash(*tensor); }
};

struct TieEqual {
  bool operator()(const LazyTensor* a, const LazyTensor* b) const {
    return a == b || are_tied(*a, *b);
  }
};

/// It does not own the tensors. One without elements is tied only to itself.
template <class T>
using TieTable = std::unordered_map<const LazyTensor*, T, TieHash, TieEqual>;

}  // namespace statedict::detail
