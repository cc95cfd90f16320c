// A device whose memory the host cannot address: its pointers lead to pages without access.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

#include "statedict/buffer.hpp"

namespace statedict::test {

class TestDevice final : public Device {
 public:
  explicit TestDevice(std::size_t bytes)
      : memory(bytes), base_(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {}
  TestDevice(const TestDevice&) = delete;
  TestDevice& operator=(const TestDevice&) = delete;
  ~TestDevice() override { munmap(base_, memory.size()); }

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

  void* base_;
};

}  // namespace statedict::test
