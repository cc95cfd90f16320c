// Random access to the bytes of a file, of memory, or of a record inside either. See io/.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace statedict::detail {

class RemoteSource;

/// Told the ranges of remote files that a read will need.
using Foresee =
    std::function<void(const RemoteSource& file, std::uint64_t begin, std::uint64_t end)>;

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

  /// Whether its bytes must be fetched from elsewhere.
  [[nodiscard]] virtual bool is_remote() const { return false; }
  /// Says which remote bytes reading [begin, end) needs, without fetching any.
  virtual void foresee(std::uint64_t /*begin*/, std::uint64_t /*end*/,
                       const Foresee& /*tell*/) const {}
  /// Throws if a file was written to since it was opened.
  virtual void check_unchanged() const {}
};

/// Told the bytes that have moved since the last call, which may be none. It may throw to cancel.
using Pulse = std::function<void(std::uint64_t bytes)>;

/// A file whose bytes are fetched once, and then kept. A read fetches what it lacks, but a transfer
/// asks for all that it will read beforehand, in few large requests.
class RemoteSource : public Source {
 public:
  using Range = std::pair<std::uint64_t, std::uint64_t>;

  [[nodiscard]] bool is_remote() const final { return true; }
  void foresee(std::uint64_t begin, std::uint64_t end, const Foresee& tell) const final {
    tell(*this, begin, end);
  }

  /// The parts of `range` that it does not have.
  [[nodiscard]] virtual std::vector<Range> lacking(Range range) const = 0;
  virtual void fetch(Range range, const Pulse& pulse) const = 0;
  /// How many fetches should run at once.
  [[nodiscard]] virtual unsigned connections() const = 0;
};

using SourcePtr = std::shared_ptr<const Source>;

}  // namespace statedict::detail
