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
  /// A new mapping of a range of a file, which writes do not reach through. Null for anything else.
  [[nodiscard]] virtual std::shared_ptr<std::byte> map_copy(std::uint64_t /*offset*/,
                                                            std::uint64_t /*size*/) const {
    return nullptr;
  }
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

/// The pulse of the transfer's task that this thread is running, for a read that must wait long.
inline thread_local const Pulse* pulse_of_thread = nullptr;

/// A file whose bytes must be fetched. A read fetches and keeps what it lacks, but a transfer says
/// beforehand what it will read, so that the requests are few and large.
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
  /// Has a range fetched when it is first read, and dropped once all of it has been. False if it
  /// has passed through already, and so is worth keeping.
  [[nodiscard]] virtual bool pass_through(Range range) const = 0;
  /// Ends that, whatever has been read.
  virtual void forget(Range range) const = 0;
  /// How many fetches should run at once.
  [[nodiscard]] virtual unsigned connections() const = 0;
};

using SourcePtr = std::shared_ptr<const Source>;

}  // namespace statedict::detail
