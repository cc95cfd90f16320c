// Copies a checkpoint's tensors into one block of memory, each row-major and tied ones once.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "statedict/checkpoint.hpp"

namespace statedict::detail {

/// Gives that many bytes, aligned for any dtype.
using Allocator = std::function<std::shared_ptr<std::byte>(std::size_t bytes)>;

/// A deep copy that keeps its block alive and nothing of `source`. Messages call it `name`.
Checkpoint pack(const Checkpoint& source, std::string name, const Allocator& allocator);

}  // namespace statedict::detail
