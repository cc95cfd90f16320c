// Random access to deflated bytes, in a few MiB of memory however many there are.
#pragma once

#include <cstdint>

#include "base/source.hpp"

namespace statedict::detail {

/// The `size` bytes that the raw deflate stream `compressed` expands to. It reads nothing yet.
/// A wrong `size` is `ErrorKind::corrupt`: now if it is impossible, or else from `read`.
SourcePtr inflated_source(SourcePtr compressed, std::uint64_t size);

}  // namespace statedict::detail
