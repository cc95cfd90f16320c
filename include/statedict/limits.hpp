// Bounds on what a file may cost, so that a small hostile one is refused quickly.
#pragma once

#include <cstdint>

namespace statedict {

/// Past a limit, an operation throws `ErrorKind::limit` and names the member to raise.
struct Limits {
  /// Levels of nesting.
  std::uint64_t depth = 1000;
  /// Named values, and the bytes of all their names.
  std::uint64_t names = 10'000'000;
  std::uint64_t name_bytes = std::uint64_t{1} << 30;  ///< See `names`.
  /// Values visited in one walk of the tree; at least 16 per byte of pickle are always allowed.
  std::uint64_t visits = 10'000'000;
  /// A safetensors header or a JSON index.
  std::uint64_t header_bytes = 100'000'000;
  /// One pickle.
  std::uint64_t pickle_bytes = std::uint64_t{2} << 30;
  /// Tensor bytes that one operation produces; 1000 times the stored size is always allowed.
  std::uint64_t expanded_bytes = std::uint64_t{4} << 30;
  /// Pickles, headers and directories that are decompressed to open a file; 32 times the stored
  /// size is always allowed.
  std::uint64_t inflated_bytes = std::uint64_t{8} << 20;
};

}  // namespace statedict
