// Reads all the tensors of a tree at once, as `torch.load` does, for a caller that has no model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/address_index.hpp"
#include "base/text_buffer.hpp"
#include "transfer/out_of_range.hpp"
#include "transfer/transfer.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// Where a tensor's values lie, in elements.
struct TensorPlace {
  std::string_view name;  ///< For messages.
  TensorPtr tensor;
  Coding coding = {};
  std::size_t block = 0;
  std::int64_t offset = 0;
  Dims strides = {};
  bool is_alone = false;  ///< No other tensor lies in its block.
};

/// Writable memory, which is a file's mapping if `values` is empty.
struct TensorBlock {
  Tensor values = {};
  std::shared_ptr<std::byte> mapping = {};
  std::size_t mapped_bytes = 0;
};

enum class Reading {
  copies,
  maps,     ///< Where a large tensor lies in a file as it is wanted.
  nothing,  ///< There are no blocks.
};

struct TreeTensors {
  /// Tensors that overlap in the file are views of one block, as they are after `torch.load`.
  LongList<TensorBlock> blocks;
  LongList<TensorPlace> views;
  AddressIndex numbers;  ///< Of the values that are tensors, in `views`.
  TextBuffer names;
  OutOfRange out_of_range;
};

/// Rounds floating-point tensors to `precision`, except those that a cast spares.
TreeTensors read_tree(const Value& root, std::optional<DType> precision,
                      const TransferOptions& options, Reading reading = Reading::copies);

}  // namespace statedict::detail
