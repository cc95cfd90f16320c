// Where the bytes of a file go. Its size is known first, so parts can be written in any order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace statedict::detail {

class Sink {
 public:
  /// Writes all of `bytes`, or throws. Several threads may write different ranges at once.
  virtual void write(std::uint64_t offset, std::span<const std::byte> bytes) = 0;
  void write_text(std::uint64_t offset, std::string_view text) {
    write(offset, std::as_bytes(std::span(text)));
  }

 protected:
  ~Sink() = default;
};

/// Memory that is large enough, and that the caller keeps alive.
class MemorySink final : public Sink {
 public:
  explicit MemorySink(std::byte* memory) : memory_(memory) {}
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    if (!bytes.empty()) std::memcpy(memory_ + offset, bytes.data(), bytes.size());
  }

 private:
  std::byte* memory_;
};

}  // namespace statedict::detail
