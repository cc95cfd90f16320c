#include "transfer/worker.hpp"

#include <algorithm>
#include <cstring>

#include "tensor/device.hpp"
#include "transfer/tiles.hpp"

namespace statedict::detail {
namespace {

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
    const std::int64_t start = piece.start(axis);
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
  std::size_t step = kRunBytes / widest(move);
  // A step that is less than a granule would have the granule computed several times.
  if (const DerivedStorage* const derived = piece.storage->as_derived()) {
    step =
        std::clamp<std::size_t>(derived->derivation().granule, step, kScratchBytes / widest(move));
  }
  const bool verbatim = is_verbatim(move);
  // A run this long is no kernel's input, which would be wanted in the cache.
  const bool streams =
      verbatim && writes_past_cache_ && total * size > kScratchBytes && piece.storage->is_stored();
  Scratch scratch(pool_);
  for (std::size_t done = 0; done < total; done += step) {
    const std::size_t count = std::min(step, total - done);
    const std::uint64_t offset = move.offset + done * size;
    std::byte* const out = move.out + done * element_size(move.dtype);
    if (streams) {
      copy_past_cache(look(*piece.storage, offset, count * size, scratch), out, count * size);
    } else if (verbatim) {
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
  const Storage& storage = stand_in(*piece.storage);
  if (const std::byte* base = storage.address(); base != nullptr && is_verbatim(move)) {
    ledger_.note(storage, 0, {}, name_);
    count_handled(element_count(move.axes) * size);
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

void Worker::read_into(const LazyTensor& wanted, std::int64_t first, std::int64_t count,
                       DType dtype, void* out) {
  if (wanted.failure) throw Error(*wanted.failure);
  if (count == 0) return;
  const LazyTensor& tensor = stand_in(wanted);
  auto* next = static_cast<std::byte*>(out);
  if (tensor.is_one_run()) {
    const Piece& only = tensor.pieces[0];
    const std::uint64_t offset = only.offset + first * element_size(only.dtype);
    return move_run({&only, tensor.dtype, dtype, {}, offset, next}, count);
  }
  for_each_box(tensor.shape, first, count, [&](Extents origin, Extents extents) {
    read_box(tensor, origin, extents, dtype, next);
    next += numel(extents) * element_size(dtype);
  });
}

void Worker::read_box(const LazyTensor& tensor, Extents origin, Extents extents, DType dtype,
                      std::byte* out) {
  const Dims strides = row_major_strides(extents);
  for (const Piece& piece : tensor.pieces) {
    if (const auto part = clip(tensor, piece, origin, extents, dtype, strides, out)) move(*part);
  }
}

const std::byte* Worker::find_in_memory(const LazyTensor& wanted, std::int64_t first,
                                        std::int64_t count, DType dtype) {
  const LazyTensor& tensor = stand_in(wanted);
  if (!tensor.is_one_run()) return nullptr;
  const Piece& only = tensor.pieces[0];
  if (!keeps_bits(only, tensor.dtype, dtype) || !only.encoding.plain()) return nullptr;
  const Storage& storage = stand_in(*only.storage);
  const std::byte* const base = storage.address();
  const std::size_t size = element_size(dtype);
  if (base == nullptr || (reinterpret_cast<std::uintptr_t>(base) + only.offset) % size != 0)
    return nullptr;
  const std::uint64_t offset = only.offset + first * size;
  ledger_.note(storage, offset, {base + offset, count * size}, name_);
  count_handled(count * size);
  return base + offset;
}

std::span<const std::byte> Worker::read(const LazyTensor& tensor, std::int64_t first,
                                        std::int64_t count, DType dtype, Scratch& scratch) {
  const std::size_t bytes = count * element_size(dtype);
  const std::byte* found = copies_chunks_ ? nullptr : find_in_memory(tensor, first, count, dtype);
  if (found != nullptr) return {found, bytes};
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
    count_handled(bytes.size());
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

std::byte* Worker::tile() {
  if (!tile_) tile_ = allocate(kTileBytes);
  return tile_.get();
}

const Storage& Worker::stand_in(const Storage& storage) {
  const Source* const source = storage.source();
  if (source != nullptr && (sources_.empty() || sources_.back() != source)) {
    sources_.push_back(source);
  }
  if (held_.storages.empty()) return storage;
  const auto found = held_.storages.find(&storage);
  return found == held_.storages.end() ? storage : *found->second;
}

const LazyTensor& Worker::stand_in(const LazyTensor& tensor) const {
  if (held_.tensors.empty()) return tensor;
  const auto found = held_.tensors.find(&tensor);
  return found == held_.tensors.end() ? tensor : found->second;
}

void Worker::count_handled(std::size_t bytes) {
  // More than an ordinary task has, and still a small part of a second when it is inflated.
  constexpr std::uint64_t kBytesBetweenPulses = std::uint64_t{16} << 20;
  since_pulse_ += bytes;
  if (since_pulse_ > kBytesBetweenPulses) pulse_(std::exchange(since_pulse_, 0));
}

void Worker::fetch(const Storage& wanted, std::uint64_t offset, std::span<std::byte> out) {
  const Storage& storage = stand_in(wanted);
  storage.read(offset, out, *this);
  ledger_.note(storage, offset, out, name_);
  count_handled(out.size());
}

const std::byte* Worker::look(const Storage& wanted, std::uint64_t offset, std::size_t bytes,
                              Scratch& scratch) {
  const Storage& storage = stand_in(wanted);
  if (const std::byte* base = storage.address()) {
    ledger_.note(storage, offset, {base + offset, bytes}, name_);
    count_handled(bytes);
    return base + offset;
  }
  fetch(storage, offset, {scratch.data(), bytes});
  return scratch.data();
}

}  // namespace statedict::detail
