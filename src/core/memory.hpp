// Allocates tensor memory. First touch of small pages costs several times the read that fills them,
// so large blocks ask for huge pages.
#pragma once

#include <cstddef>

#include "statedict/tensor.hpp"

namespace statedict::detail {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// Uninitialized memory, aligned for any dtype; null for no bytes. Throws `ErrorKind::limit`.
Memory allocate(std::size_t bytes);
Memory allocate_zeroed(std::size_t bytes);

}  // namespace statedict::detail
