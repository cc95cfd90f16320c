// Calls into a user's `Device`. Whatever it throws becomes `ErrorKind::device`.
#pragma once

#include <cstddef>
#include <memory>

#include "tensor/storage.hpp"

namespace statedict::detail {

void upload(Device& device, void* to, std::size_t pitch, const void* host, std::size_t row_bytes,
            std::size_t rows);
/// Never null.
std::shared_ptr<void> allocate_staging(Device& device, std::size_t bytes);

/// Whether `device_storage` made it.
bool is_on_device(const Storage& storage);

/// Null for the host's.
inline const void* address_space_of(const Buffer& buffer) {
  return buffer.device ? buffer.device->address_space() : nullptr;
}

}  // namespace statedict::detail
