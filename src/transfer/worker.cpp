#include "transfer/worker.hpp"

#include <algorithm>
#include <cstring>

#include "tensor/device.hpp"

namespace statedict::detail {
namespace {

// A contiguous run is read in steps that are still in the L2 cache for the CRC or the conversion.
constexpr std::size_t kRunBytes = std::size_t{256} << 10;
// Reading across a gap this long costs about as much as a second system call.
constexpr std::int64_t kGapBytes = 4096;

// Each field may bring a `Device` of its own. A buffer is in use only until the next is asked for.
constexpr std::size_t kMostStagingBuffers = 4;

// Bools always pass through `convert`, because a byte other than 0 or 1 is undefined in C++.
bool keeps_bits(const Piece& piece, DType rounded, DType dtype) {
  return piece.dtype == rounded && rounded == dtype && dtype != DType::bool_;
}

bool is_verbatim(const Move& move) {
  return keeps_bits(*move.piece, move.rounded, move.dtype) && move.piece->encoding.plain();
}

std::int64_t widest(const Move& move) {
  return static_cast<std::int64_t>(std::max(
      {element_size(move.piece->dtype), element_size(move.rounded), element_size(move.dtype)}));
}

// The part of `piece` inside a box of its tensor. `out` and `strides` describe the whole box.
std::optional<Move> clip(const LazyTensor& tensor, const Piece& piece, Extents origin,
                         Extents extents, DType dtype, Extents strides, std::byte* out) {
  Move move{&piece, tensor.dtype, dtype, {}, piece.offset, out};
  move.axes.reserve(extents.size());
  const Extents own = tensor.extents_of(piece);
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const std::int64_t start = piece.origin.empty() ? 0 : piece.origin[axis];
    const std::int64_t box = origin.empty() ? 0 : origin[axis];
    const std::int64_t low = std::max(start, box);
    const std::int64_t high = std::min(start + own[axis], box + extents[axis]);
    if (low >= high) return std::nullopt;
    move.offset += (low - start) * piece.strides[axis] * element_size(piece.dtype);
    move.out += (low - box) * strides[axis] * element_size(dtype);
    move.axes.push_back({high - low, piece.strides[axis], strides[axis]});
  }
  simplify(move.axes);
  return move;
}

}  // namespace

Move Move::part(std::size_t axis, std::int64_t first, std::int64_t count) const {
  Move part = *this;
  part.offset += first * axes[axis].from * element_size(piece->dtype);
  part.out += first * axes[axis].to * element_size(dtype);
  part.axes[axis].extent = std::min(count, axes[axis].extent - first);
  if (part.axes[axis].extent == 1) simplify(part.axes);
  return part;
}

Move move_of(const LazyTensor& tensor, const Piece& piece, const Buffer& destination) {
  return clip(tensor, piece, {}, tensor.shape, destination.dtype, destination.strides,
              static_cast<std::byte*>(destination.data))
      .value();
}

void Worker::begin(std::size_t job, std::string_view name) {
  if (job != job_) computed_.clear();
  job_ = job;
  name_ = name;
}

void Worker::move(const Move& move) {
  if (is_run(move.axes)) return move_run(move, element_count(move.axes));
  const std::int64_t room = static_cast<std::int64_t>(kScratchBytes) / widest(move);
  const std::int64_t count = element_count(move.axes);
  if (count <= room) return move_tile(move);

  // Cut the outermost axis, except that the destination's innermost keeps a band's width.
  const auto is_band = [&](std::size_t axis) {
    return move.axes[axis].to == 1 && axis + 1 < move.axes.size();
  };
  const std::size_t axis = is_band(0) && move.axes[0].extent <= kBand ? 1 : 0;
  const std::int64_t extent = move.axes[axis].extent;
  std::int64_t step = std::max<std::int64_t>(room / (count / extent), 1);
  if (is_band(axis) && extent > kBand) step = std::max(kBand, step / kBand * kBand);
  for (std::int64_t first = 0; first < extent; first += step) {
    this->move(move.part(axis, first, step));
  }
}

void Worker::move_run(const Move& move, std::size_t total) {
  const Piece& piece = *move.piece;
  const std::size_t size = element_size(piece.dtype);
  const std::size_t step = kRunBytes / widest(move);
  const bool verbatim = is_verbatim(move);
  Scratch scratch(pool_);
  for (std::size_t done = 0; done < total; done += step) {
    const std::size_t count = std::min(step, total - done);
    const std::uint64_t offset = move.offset + done * size;
    std::byte* const out = move.out + done * element_size(move.dtype);
    if (verbatim) {
      fetch(*piece.storage, offset, {out, count * size});
    } else if (piece.encoding.plain()) {
      convert_values(move, look(*piece.storage, offset, count * size, scratch), count, out);
    } else {
      fetch(*piece.storage, offset, {scratch.data(), count * size});
      decode(scratch.data(), piece.dtype, piece.encoding, count);
      convert_values(move, scratch.data(), count, out);
    }
  }
}

// Packs the tile in the source's order, converts it there, and then spreads it out.
void Worker::move_tile(const Move& move) {
  const Piece& piece = *move.piece;
  const std::size_t size = element_size(piece.dtype);
  if (const std::byte* base = resident(*piece.storage); base != nullptr && is_verbatim(move)) {
    ledger_.note(*piece.storage, 0, {}, name_);
    return copy_strided(move.axes, base + move.offset, move.out, size);
  }
  Axes packing = move.axes;
  Axes spreading = move.axes;
  std::int64_t count = 1;
  for (std::size_t axis = move.axes.size(); axis-- > 0;) {
    // Values that repeat are read once.
    const bool repeats = move.axes[axis].from == 0;
    if (repeats) packing[axis].extent = 1;
    packing[axis].to = spreading[axis].from = repeats ? 0 : count;
    count *= packing[axis].extent;
  }
  simplify(packing);

  Scratch packed(pool_);
  Scratch converted(pool_);
  std::byte* values = packed.data();
  gather(*piece.storage, packing, move.offset, values, size);
  if (!piece.encoding.plain()) decode(values, piece.dtype, piece.encoding, count);
  if (!keeps_bits(piece, move.rounded, move.dtype)) {
    convert_values(move, values, count, converted.data());
    values = converted.data();
  }
  copy_strided(std::move(spreading), values, move.out, element_size(move.dtype));
}

void Worker::gather(const Storage& storage, std::span<const Axis> axes, std::uint64_t offset,
                    std::byte* out, std::size_t element_bytes) {
  if (is_run(axes)) return fetch(storage, offset, {out, element_count(axes) * element_bytes});
  const auto size = static_cast<std::int64_t>(element_bytes);
  const Axis outer = axes[0];
  const std::int64_t inner = source_span(axes.subspan(1));
  const std::int64_t room = static_cast<std::int64_t>(kScratchBytes) / size;
  const bool dense = inner < room && (outer.from - inner) * size <= kGapBytes;
  const std::int64_t step = dense ? (room - inner) / outer.from + 1 : 1;
  Scratch scratch(pool_);
  for (std::int64_t first = 0; first < outer.extent; first += step) {
    const std::uint64_t from = offset + first * outer.from * size;
    std::byte* const to = out + first * outer.to * size;
    if (dense) {
      Axes part(axes.begin(), axes.end());
      part[0].extent = std::min(step, outer.extent - first);
      const std::byte* const span = look(storage, from, source_span(part) * size, scratch);
      copy_strided(std::move(part), span, to, element_bytes);
    } else {
      gather(storage, axes.subspan(1), from, to, element_bytes);
    }
  }
}

void Worker::convert_values(const Move& move, const std::byte* in, std::size_t count,
                            std::byte* out) {
  DType dtype = move.piece->dtype;
  Scratch scratch(pool_);
  if (move.rounded != dtype && move.rounded != move.dtype) {
    losses_ += convert(in, dtype, scratch.data(), move.rounded, count);
    in = scratch.data();
    dtype = move.rounded;
  }
  losses_ += convert(in, dtype, out, move.dtype, count);
}

void Worker::read_into(const LazyTensor& tensor, std::int64_t first, std::int64_t count,
                       DType dtype, void* out) {
  if (tensor.failure) throw Error(*tensor.failure);
  if (count == 0) return;
  auto* next = static_cast<std::byte*>(out);
  const Piece& only = tensor.pieces[0];
  if (is_one_run(tensor)) {
    const std::uint64_t offset = only.offset + first * element_size(only.dtype);
    return move_run({&only, tensor.dtype, dtype, {}, offset, next}, count);
  }
  const Dims strides = row_major_strides(tensor.shape);
  for_each_box(tensor.shape, first, count, [&](Extents origin, Extents extents) {
    for (const Piece& piece : tensor.pieces) {
      if (const auto part = clip(tensor, piece, origin, extents, dtype, strides, next)) move(*part);
    }
    next += numel(extents) * element_size(dtype);
  });
}

std::span<const std::byte> Worker::read(const LazyTensor& tensor, std::int64_t first,
                                        std::int64_t count, DType dtype, Scratch& scratch) {
  const std::size_t size = element_size(dtype);
  const std::size_t bytes = count * size;
  const Piece& only = tensor.pieces[0];
  if (is_one_run(tensor) && keeps_bits(only, tensor.dtype, dtype) && only.encoding.plain() &&
      (reinterpret_cast<std::uintptr_t>(resident(*only.storage)) + only.offset) % size == 0) {
    return {look(*only.storage, only.offset + first * size, bytes, scratch), bytes};
  }
  read_into(tensor, first, count, dtype, scratch.data());
  return {scratch.data(), bytes};
}

void Worker::scan(const Storage& storage, std::uint64_t begin, std::uint64_t end) {
  Scratch scratch(pool_);
  for (; begin < end; begin += kRunBytes) {
    look(storage, begin, std::min<std::uint64_t>(kRunBytes, end - begin), scratch);
  }
}

std::uint32_t Worker::checksum(const Storage& storage, std::uint64_t begin, std::uint64_t end) {
  Scratch scratch(pool_);
  std::uint32_t crc = 0;
  for (; begin < end; begin += kRunBytes) {
    const std::span bytes(scratch.data(), std::min<std::uint64_t>(kRunBytes, end - begin));
    storage.read(begin, bytes, *this);
    crc = crc32_of(bytes, crc);
  }
  return crc;
}

std::span<std::byte> Worker::staging(Device& device) {
  auto found = std::ranges::find(staging_, &device, [](const auto& held) { return held.first; });
  if (found == staging_.end()) {
    if (staging_.size() == kMostStagingBuffers) staging_.erase(staging_.begin());
    found = staging_.emplace(staging_.end(), &device, allocate_staging(device, kScratchBytes));
  }
  return {static_cast<std::byte*>(found->second.get()), kScratchBytes};
}

const std::byte* Worker::resident(const Storage& storage) {
  const Source* const source = storage.source();
  if (source != nullptr && (sources_.empty() || sources_.back() != source)) {
    sources_.push_back(source);
  }
  if (!storage.reads_whole()) return storage.address();
  for (const auto& [held, memory] : computed_) {
    if (held == &storage) return memory.get();
  }
  Memory memory = allocate(storage.size());
  storage.read(0, {memory.get(), storage.size()}, *this);
  return computed_.emplace_back(&storage, std::move(memory)).second.get();
}

void Worker::fetch(const Storage& storage, std::uint64_t offset, std::span<std::byte> out) {
  if (const std::byte* base = resident(storage)) {
    std::memcpy(out.data(), base + offset, out.size());
  } else {
    storage.read(offset, out, *this);
  }
  ledger_.note(storage, offset, out, name_);
}

const std::byte* Worker::look(const Storage& storage, std::uint64_t offset, std::size_t bytes,
                              Scratch& scratch) {
  if (const std::byte* base = resident(storage)) {
    ledger_.note(storage, offset, {base + offset, bytes}, name_);
    return base + offset;
  }
  fetch(storage, offset, {scratch.data(), bytes});
  return scratch.data();
}

}  // namespace statedict::detail
