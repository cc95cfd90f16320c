// Room for bytes that are written once and then read in any order.
#pragma once

#include "base/memory.hpp"
#include "base/source.hpp"
#include "io/sink.hpp"
#include "os/file.hpp"

namespace statedict::detail {

/// Up to this size a spool lies in memory. A larger one is a file without a name in TMPDIR, or
/// memory after all if there is no room for that.
inline constexpr std::uint64_t kLargestSpoolInMemory = std::uint64_t{32} << 20;

/// Read only what has been written.
class Spool final : public Source, public Sink {
 public:
  /// `name` is already printable. One of many small ones may ask for a file all the same.
  explicit Spool(std::uint64_t size, std::string name = {}, bool prefers_file = false);

  /// Keeps the bytes that it has. No other thread may use the spool meanwhile.
  void resize(std::uint64_t size);

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override;
  [[nodiscard]] const std::byte* address() const override { return memory_.get(); }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override;

 private:
  std::string name_;
  std::uint64_t size_ = 0;
  Memory memory_;
  File file_;
};

}  // namespace statedict::detail
