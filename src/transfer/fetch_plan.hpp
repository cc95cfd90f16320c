// Turns the ranges that a transfer will read from remote files into few large requests.
#pragma once

#include <map>
#include <vector>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct Fetch {
  const RemoteSource* file;
  RemoteSource::Range range;

  [[nodiscard]] std::uint64_t bytes() const { return range.second - range.first; }
};

class FetchPlan {
 public:
  /// Adds what reading the tensor needs. With `checks`, that is all of a storage that has a
  /// checksum. It opens the inputs of derived tensors.
  void add(const LazyTensor& tensor, bool checks);

  /// Leaves out what the files have already.
  [[nodiscard]] std::vector<Fetch> requests();

 private:
  std::map<const RemoteSource*, std::vector<RemoteSource::Range>> wanted_;
};

/// Whether a `FetchPlan` need look at the tensor at all.
bool may_be_remote(const LazyTensor& tensor);

}  // namespace statedict::detail
