// Reads all the tensors of a tree at once. It knows nothing of Python, and runs without the GIL.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "transfer/transfer.hpp"
#include "tree/value.hpp"

namespace statedict::python {

/// Where a tensor's values lie, in elements.
struct View {
  std::string name;  ///< For messages.
  detail::TensorPtr tensor;
  std::size_t block = 0;
  std::int64_t offset = 0;
  detail::Dims strides = {};
  bool is_alone = false;  ///< No other tensor lies in its block.
};

struct Tensors {
  /// Tensors that overlap in the file are views of one block, as they are after `torch.load`.
  std::vector<Tensor> blocks;
  std::unordered_map<const detail::Value*, View> views;
  std::vector<std::string> overflowed;  ///< The names of those with values beyond the precision.
};

/// Rounds floating-point tensors to `precision`, except for step counters.
Tensors read_tensors(const detail::Value& root, std::optional<DType> precision,
                     const detail::TransferOptions& options);

}  // namespace statedict::python
