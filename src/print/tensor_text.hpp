// Prints a tensor's values much as PyTorch does, reading only those that it shows.
#pragma once

#include <string>
#include <string_view>

#include "transfer/transfer.hpp"

namespace statedict::detail {

struct PrintOptions {
  int digits = 4;    ///< After the decimal point.
  bool all = false;  ///< Elide nothing.
  TransferOptions transfer = {};
};

/// A line with dtype and shape, then the values, with no final newline. `name` is for messages.
std::string tensor_text(std::string_view name, const LazyTensor& tensor,
                        const PrintOptions& options = {});

}  // namespace statedict::detail
