// Allocates tensor memory. First touch of small pages costs several times the read that fills them,
// so large blocks ask for huge pages.
#pragma once

#include <cstddef>

#include "os/pages.hpp"
#include "statedict/tensor.hpp"

namespace statedict::detail {

inline constexpr std::size_t kCacheLine = 64;
/// Below this, aligning to a cache line costs more in the allocator than it gains in kernels.
inline constexpr std::size_t kAlignedFrom = 4096;

/// Uninitialized memory, aligned for any dtype; null for no bytes. Throws `ErrorKind::limit`.
Memory allocate(std::size_t bytes);
Memory allocate_zeroed(std::size_t bytes);

/// Asks for huge pages under the next `bytes` of the heap. With many small tensors, the page faults
/// of their names and shapes would take a quarter of a load.
void expect_small_allocations(std::size_t bytes);

}  // namespace statedict::detail
