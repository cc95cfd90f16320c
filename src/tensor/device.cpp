#include "tensor/device.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "base/memory.hpp"

namespace statedict {

void Device::upload_rows(void* device, std::size_t pitch, const void* host, std::size_t row_bytes,
                         std::size_t rows) {
  for (std::size_t row = 0; row < rows; ++row) {
    upload(static_cast<std::byte*>(device) + row * pitch,
           static_cast<const std::byte*>(host) + row * row_bytes, row_bytes);
  }
}

std::shared_ptr<void> Device::allocate_staging(std::size_t bytes) {
  return detail::allocate(bytes);
}

}  // namespace statedict

namespace statedict::detail {
namespace {

template <class Call>
auto guarded(std::string_view action, const Call& call) {
  try {
    return call();
  } catch (const std::exception& error) {
    fail(ErrorKind::device, "cannot {}: {}", action, error.what());
  } catch (...) {
    fail(ErrorKind::device, "cannot {}", action);
  }
}

class DeviceStorage final : public Storage {
 public:
  DeviceStorage(std::shared_ptr<Device> device, const void* data, std::uint64_t size)
      : Storage(size), device_(std::move(device)), data_(static_cast<const std::byte*>(data)) {}

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext& context) const override {
    const std::span<std::byte> staging = context.staging(*device_);
    for (std::size_t done = 0; done < out.size(); done += staging.size()) {
      const std::size_t bytes = std::min(staging.size(), out.size() - done);
      guarded("copy from the device",
              [&] { device_->download(staging.data(), data_ + offset + done, bytes); });
      std::memcpy(out.data() + done, staging.data(), bytes);
    }
  }

 private:
  std::shared_ptr<Device> device_;
  const std::byte* data_;
};

}  // namespace

void upload(Device& device, void* to, std::size_t pitch, const void* host, std::size_t row_bytes,
            std::size_t rows) {
  guarded("copy to the device", [&] {
    rows == 1 ? device.upload(to, host, row_bytes)
              : device.upload_rows(to, pitch, host, row_bytes, rows);
  });
}

std::shared_ptr<void> allocate_staging(Device& device, std::size_t bytes) {
  std::shared_ptr<void> buffer =
      guarded("allocate a staging buffer", [&] { return device.allocate_staging(bytes); });
  if (!buffer) fail(ErrorKind::device, "the device gave no staging buffer");
  return buffer;
}

bool is_on_device(const Storage& storage) { return typeid(storage) == typeid(DeviceStorage); }

StoragePtr device_storage(std::shared_ptr<Device> device, const void* data, std::uint64_t size) {
  return std::make_shared<DeviceStorage>(std::move(device), data, size);
}

}  // namespace statedict::detail
