// Random access to the bytes of a file, of memory, or of a record inside either. See io/.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace statedict::detail {

/// Immutable, and any thread may use it.
class Source {
 public:
  virtual ~Source() = default;

  /// What messages call it: a path, already printable.
  [[nodiscard]] virtual const std::string& name() const = 0;
  [[nodiscard]] virtual std::uint64_t size() const = 0;
  /// Fills all of `out`, or throws.
  virtual void read(std::uint64_t offset, std::span<std::byte> out) const = 0;
  /// The first byte, if all of them lie in host memory already.
  [[nodiscard]] virtual const std::byte* address() const { return nullptr; }
  /// The first byte, mapped if need be, sharing ownership. Null if it cannot be mapped.
  [[nodiscard]] virtual std::shared_ptr<const std::byte> map() const { return nullptr; }
  /// Whether reads will mostly wait for a disk. Asking costs a few system calls.
  [[nodiscard]] virtual bool is_cold() const { return false; }
  /// Whether a read that goes back costs far more than one that goes on, as in compressed bytes.
  [[nodiscard]] virtual bool is_sequential() const { return false; }

  /// Throws if a file was written to since it was opened.
  virtual void check_unchanged() const {}
};

using SourcePtr = std::shared_ptr<const Source>;

}  // namespace statedict::detail
