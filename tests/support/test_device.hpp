// A device whose memory the host cannot address: its pointers lead nowhere.
#pragma once

#include <atomic>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

#include "statedict/buffer.hpp"

namespace statedict::test {

class TestDevice final : public Device {
 public:
  explicit TestDevice(std::size_t bytes) : memory(bytes), base_(unmapped_addresses(bytes)) {}

  [[nodiscard]] void* pointer(std::size_t offset = 0) const {
    return static_cast<std::byte*>(base_) + offset;
  }

  void upload(void* device, const void* host, std::size_t bytes) override {
    std::memcpy(resolve(device, bytes), host, bytes);
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    std::memcpy(host, resolve(device, bytes), bytes);
  }

  std::vector<std::byte> memory;  ///< What the device holds.
  std::atomic<bool> broken = false;

 private:
  std::byte* resolve(const void* device, std::size_t bytes) {
    if (broken) throw std::runtime_error("the device fell off the bus");
    const auto offset = static_cast<std::size_t>(static_cast<const std::byte*>(device) -
                                                 static_cast<const std::byte*>(base_));
    if (offset > memory.size() || bytes > memory.size() - offset) {
      throw std::out_of_range("not device memory");
    }
    return memory.data() + offset;
  }

  // No system gives a process the upper half of the address space.
  static void* unmapped_addresses(std::size_t bytes) {
    static std::atomic<std::uintptr_t> next = std::uintptr_t{0xffff9} << 44;
    return reinterpret_cast<void*>(
        next.fetch_add((bytes / 4096 + 1) * 4096));  // NOLINT(performance-no-int-to-ptr)
  }

  void* base_;
};

}  // namespace statedict::test
