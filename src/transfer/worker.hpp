// One thread's part of a transfer: it moves boxes of tensors from their storages to host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tensor/lazy_tensor.hpp"
#include "transfer/box.hpp"
#include "transfer/checksum_ledger.hpp"
#include "transfer/kernels.hpp"
#include "transfer/scratch.hpp"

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

/// Whether the tensor's elements lie one after another in one storage.
inline bool is_one_run(const LazyTensor& tensor) {
  return tensor.pieces.size() == 1 && is_row_major(tensor.shape, tensor.pieces[0].strides);
}

/// The move of the whole of `piece` to its place in a host buffer that has strides.
Move move_of(const LazyTensor& tensor, const Piece& piece, const Buffer& destination);

// Neighbours in a list must not share a cache line.
class alignas(64) Worker final : public ReadContext {
 public:
  explicit Worker(bool verify_checksums) : ledger_(verify_checksums) {}

  /// Starts on a task of `job`, whose tensor has that name.
  void begin(std::size_t job, std::string_view name);
  /// What conversions lost since the last call.
  Losses take_losses() { return std::exchange(losses_, {}); }

  void move(const Move& move);
  void read_into(const LazyTensor& tensor, std::int64_t first, std::int64_t count, DType dtype,
                 void* out) override;
  /// Like `read_into`, but it points into the storage where it can, and else into `scratch`.
  std::span<const std::byte> read(const LazyTensor& tensor, std::int64_t first, std::int64_t count,
                                  DType dtype, Scratch& scratch);
  /// Reads the bytes [begin, end) of a storage for the sake of its checksum or its errors.
  void scan(const Storage& storage, std::uint64_t begin, std::uint64_t end);
  /// The CRC of the bytes [begin, end), which the ledger does not hear of.
  std::uint32_t checksum(const Storage& storage, std::uint64_t begin, std::uint64_t end);
  std::span<std::byte> staging(Device& device) override;

  ScratchPool& pool() { return pool_; }
  ChecksumLedger& ledger() { return ledger_; }
  /// The files that it has read from, perhaps with repeats.
  [[nodiscard]] const std::vector<const Source*>& sources() const { return sources_; }

 private:
  void move_run(const Move& move, std::size_t total);
  void move_tile(const Move& move);
  void gather(const Storage& storage, std::span<const Axis> axes, std::uint64_t offset,
              std::byte* out, std::size_t element_bytes);
  void convert_values(const Move& move, const std::byte* in, std::size_t count, std::byte* out);

  /// The storage's first byte if it lies in memory, where one that reads whole is put for this job.
  const std::byte* resident(const Storage& storage);
  void fetch(const Storage& storage, std::uint64_t offset, std::span<std::byte> out);
  const std::byte* look(const Storage& storage, std::uint64_t offset, std::size_t bytes,
                        Scratch& scratch);

  ChecksumLedger ledger_;
  ScratchPool pool_;
  Losses losses_;
  std::size_t job_ = 0;
  std::string_view name_;
  std::vector<const Source*> sources_;
  std::vector<std::pair<const Storage*, Memory>> computed_;
  std::vector<std::pair<const Device*, std::shared_ptr<void>>> staging_;
};

}  // namespace statedict::detail
