// Memory that statedict does not own, on the host or on a device.
#pragma once

#include <cstddef>
#include <memory>

#include "statedict/tensor.hpp"

namespace statedict {

/// Memory that the host cannot address. Implement it to load into, and save from, an accelerator.
/// Several threads call it at once, each with a staging buffer of its own, so that one thread's
/// copy overlaps another's read. Failures are reported by throwing.
class STATEDICT_API Device {
 public:
  virtual ~Device() = default;
  /// Copies host memory to the device, and returns once the bytes are there.
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  /// Copies device memory to the host, and returns once the bytes are there.
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  /// A staging buffer, aligned to 16 bytes. Override it to hand out pinned memory.
  virtual std::shared_ptr<void> allocate_staging(std::size_t bytes);
  /// Buffers with equal addresses are one memory, and so tied, only if their devices return the
  /// same here. Override it if several objects stand for one device.
  [[nodiscard]] virtual const void* address_space() const noexcept { return this; }
  /// Copies `rows` rows that follow each other on the host, and start `pitch` bytes apart on the
  /// device. It uploads them one by one; override it if the device can do that in one copy.
  virtual void upload_rows(void* device, std::size_t pitch, const void* host, std::size_t row_bytes,
                           std::size_t rows);
};

/// Says where a tensor's values lie. It owns none of them, and can itself be a field.
struct Buffer {
  void* data = nullptr;                 ///< The first element, aligned for `dtype`.
  DType dtype = DType::float32;         ///< Of its elements.
  Shape shape = {};                     ///< Empty for a scalar.
  Shape strides = {};                   ///< In elements, none negative. Empty means row-major.
  std::shared_ptr<Device> device = {};  ///< Null for host memory.
};

}  // namespace statedict
