// Writes tensors to memory that the host cannot address, through a worker's staging buffer.
#pragma once

#include <cstdint>

#include "tensor/lazy_tensor.hpp"
#include "transfer/worker.hpp"

namespace statedict::detail {

class Upload {
 public:
  /// `destination` has a device, strides, and the shape of `source`.
  Upload(const LazyTensor& source, Buffer destination);

  /// Sends `count` elements from `first`, counted in the order of the device's memory. They fit one
  /// staging buffer.
  void send(Worker& worker, std::int64_t first, std::int64_t count) const;

  /// What `send` reads, in row-major chunks.
  [[nodiscard]] const TensorPtr& source() const { return source_; }

 private:
  bool reads_device_;
  Buffer destination_;
  TensorPtr source_;      // With its axes in the order of the device's memory.
  Axes axes_;             // From `source_`, row-major, to the device.
  std::int64_t run_ = 1;  // Elements that lie next to each other on the device.
  Axis rows_{1, 1, 0};    // The axis along which runs follow each other.
};

}  // namespace statedict::detail
