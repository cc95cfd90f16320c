// A tensor's row-major bytes, cut into the chunks that digests hash and that deltas store.
#pragma once

#include <algorithm>

#include "tensor/dtype.hpp"
#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// A part of the stored format. A chunk and the work on it fit a core's cache.
inline constexpr std::int64_t kChunkBytes = std::int64_t{256} << 10;

struct Chunking {
  explicit Chunking(const LazyTensor& tensor) : dtype(tensor.dtype), elements(tensor.numel()) {}

  DType dtype;
  std::int64_t elements;

  /// The elements of each chunk but the last.
  [[nodiscard]] std::int64_t step() const { return kChunkBytes / size(); }
  [[nodiscard]] std::int64_t count() const { return (elements + step() - 1) / step(); }
  [[nodiscard]] std::int64_t first_of(std::int64_t chunk) const { return chunk * step(); }
  [[nodiscard]] std::int64_t elements_of(std::int64_t chunk) const {
    return std::min(step(), elements - first_of(chunk));
  }
  [[nodiscard]] std::size_t bytes_of(std::int64_t chunk) const {
    return static_cast<std::size_t>(elements_of(chunk) * size());
  }

 private:
  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(element_size(dtype)); }
};

}  // namespace statedict::detail
