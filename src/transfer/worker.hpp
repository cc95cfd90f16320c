// One thread's part of a transfer: it moves boxes of tensors from their storages to host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/scratch.hpp"
#include "tensor/lazy_tensor.hpp"
#include "transfer/box.hpp"
#include "transfer/checksum_ledger.hpp"
#include "transfer/holds.hpp"
#include "transfer/kernels.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

/// A box of one piece, and where its first element goes.
struct Move {
  const Piece* piece;
  DType rounded;  ///< The tensor's dtype, through which the values pass.
  DType dtype;    ///< The destination's.
  Axes axes;      ///< Simplified.
  std::uint64_t offset;
  std::byte* out;

  /// Narrows `axis` to `count` steps from `first`.
  [[nodiscard]] Move part(std::size_t axis, std::int64_t first, std::int64_t count) const;
};

/// A transposing move is cut into bands of a multiple of this many source rows, so that it writes
/// whole cache lines.
inline constexpr std::int64_t kBand = 64;

/// A contiguous run is read in steps that are still in the L2 cache for the CRC or the conversion.
inline constexpr std::size_t kRunBytes = std::size_t{256} << 10;

/// The move of the whole of `piece` to its place in a host buffer that has strides.
Move move_of(const LazyTensor& tensor, const Piece& piece, const Buffer& destination);

// Neighbours in a list must not share a cache line.
class alignas(64) Worker final : public ReadContext {
 public:
  Worker(const TransferOptions& options, const Held& held, Pulse pulse)
      : ledger_(options.verify_checksums),
        copies_chunks_(options.copy_chunks),
        writes_past_cache_(options.writes_past_cache),
        held_(held),
        pulse_(std::move(pulse)) {}

  /// For work that counts its own bytes.
  [[nodiscard]] const Pulse& pulse() const { return pulse_; }

  /// Starts on a task for the tensor of that name.
  void begin(std::string_view name) {
    name_ = name;
    since_pulse_ = 0;
  }

  /// What conversions lost since the last call.
  Losses take_losses() { return std::exchange(losses_, {}); }

  void move(const Move& move);
  void read_into(const LazyTensor& tensor, std::int64_t first, std::int64_t count, DType dtype,
                 void* out) override;
  const std::byte* find_in_memory(const LazyTensor& tensor, std::int64_t first, std::int64_t count,
                                  DType dtype) override;

  /// Writes a box of the tensor to `out`, in row-major order.
  void read_box(const LazyTensor& tensor, Extents origin, Extents extents, DType dtype,
                std::byte* out);

  /// Like `read_into`, but it points into the storage where it can and may, and else into
  /// `scratch`.
  std::span<const std::byte> read(const LazyTensor& tensor, std::int64_t first, std::int64_t count,
                                  DType dtype, Scratch& scratch);
  /// Reads the bytes [begin, end) of a storage for the sake of its checksum or its errors.
  void scan(const Storage& storage, std::uint64_t begin, std::uint64_t end);
  /// The CRC of the bytes [begin, end), which the ledger does not hear of.
  std::uint32_t checksum(const Storage& storage, std::uint64_t begin, std::uint64_t end);
  std::span<std::byte> staging(Device& device) override;

  ScratchPool& pool() override { return pool_; }
  /// `kTileBytes` of memory.
  std::byte* tile();
  ChecksumLedger& ledger() { return ledger_; }
  /// The files that it has read from, perhaps with repeats.
  [[nodiscard]] const std::vector<const Source*>& sources() const { return sources_; }

 private:
  void move_run(const Move& move, std::size_t total);
  void move_tile(const Move& move);
  void gather(const Storage& storage, std::span<const Axis> axes, std::uint64_t offset,
              std::byte* out, std::size_t element_bytes);
  void convert_values(const Move& move, const std::byte* in, std::size_t count, std::byte* out);

  /// What to read in place of the argument: itself, unless it is being held.
  const Storage& stand_in(const Storage& storage);
  [[nodiscard]] const LazyTensor& stand_in(const LazyTensor& tensor) const;
  void count_handled(std::size_t bytes);
  void fetch(const Storage& storage, std::uint64_t offset, std::span<std::byte> out);
  const std::byte* look(const Storage& storage, std::uint64_t offset, std::size_t bytes,
                        Scratch& scratch);

  ChecksumLedger ledger_;
  bool copies_chunks_;
  bool writes_past_cache_;
  const Held& held_;
  Pulse pulse_;
  std::uint64_t since_pulse_ = 0;
  ScratchPool pool_;
  Losses losses_;
  std::string_view name_;
  std::vector<const Source*> sources_;
  Memory tile_;
  std::vector<std::pair<const Device*, std::shared_ptr<void>>> staging_;
};

}  // namespace statedict::detail
