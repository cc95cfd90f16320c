// Transposes in tiles that are one cache line wide on both sides. Each line of the source is read
// at once and each line of the destination written at once, so neither has to stay in a cache that
// a power-of-two stride would thrash.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "transfer/kernels.hpp"
#include "transfer/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transfer/kernels/transpose.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace statedict::detail::HWY_NAMESPACE {
namespace {

constexpr std::size_t kLine = 64;

// A source and its destination. Pitches count bytes.
template <std::size_t kSize>
struct Matrices {
  const std::uint8_t* in;
  std::size_t in_pitch;
  std::uint8_t* out;
  std::size_t out_pitch;

  [[nodiscard]] Matrices at(std::size_t row, std::size_t column) const {
    return {in + row * in_pitch + column * kSize, in_pitch, out + column * out_pitch + row * kSize,
            out_pitch};
  }
};

// For edges, thin matrices and machines without vectors.
template <std::size_t kSize>
void transpose_elements(Matrices<kSize> m, std::size_t rows, std::size_t columns) {
  constexpr std::size_t kBand = std::max<std::size_t>(kLine / kSize, 16);
  for (std::size_t first = 0; first < rows; first += kBand) {
    const std::size_t end = std::min(rows, first + kBand);
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = first; row < end; ++row) {
        const Matrices<kSize> element = m.at(row, column);
        std::memcpy(element.out, element.in, kSize);
      }
    }
  }
}

#if HWY_TARGET == HWY_SCALAR

void stream_bytes(const std::uint8_t* in, std::uint8_t* out, std::size_t bytes) {
  std::memcpy(out, in, bytes);
}

template <std::size_t kSize>
void transpose_matrix(Matrices<kSize> m, std::size_t rows, std::size_t columns) {
  transpose_elements(m, rows, columns);
}

#else

namespace hn = hwy::HWY_NAMESPACE;

// Interleaving works within blocks of 16 bytes. A group is as many rows as a block has elements.
constexpr std::size_t kBlock = 16;
constexpr std::size_t kGroupsPerTile = kLine / kBlock;
// A destination that spans more than this is taken not to be in the cache.
constexpr std::size_t kUncachedSpan = std::size_t{2} << 20;

using ByteTag = hn::CappedTag<std::uint8_t, kLine>;
using Bytes = hn::Vec<ByteTag>;
constexpr ByteTag kBytes;
constexpr hn::Full128<std::uint8_t> kBlockBytes;

void stream_bytes(const std::uint8_t* in, std::uint8_t* out, std::size_t bytes) {
  std::size_t done = std::min(bytes, (0 - reinterpret_cast<std::uintptr_t>(out)) % kLine);
  std::memcpy(out, in, done);
  for (; done + hn::Lanes(kBytes) <= bytes; done += hn::Lanes(kBytes))
    hn::Stream(hn::LoadU(kBytes, in + done), kBytes, out + done);
  std::memcpy(out + done, in + done, bytes - done);
  hwy::FlushStream();
}

template <std::size_t kSize, bool kUpper>
HWY_INLINE Bytes interleave(Bytes a, Bytes b) {
  const hn::Repartition<hwy::UnsignedFromSize<kSize>, ByteTag> tag;
  const auto x = hn::BitCast(tag, a);
  const auto y = hn::BitCast(tag, b);
  return hn::BitCast(kBytes,
                     kUpper ? hn::InterleaveUpper(tag, x, y) : hn::InterleaveLower(tag, x, y));
}

// Transposes each square of blocks in a group of rows, by log2(rows) perfect shuffles, and stores
// the rows one line apart. Packs rather than loops keep the vectors in registers.
template <std::size_t kSize, std::size_t kUnsorted, std::size_t... kRow>
HWY_INLINE void shuffle_group(const Bytes (&rows)[sizeof...(kRow)], std::uint8_t* out,
                              std::index_sequence<kRow...> indices) {
  if constexpr (kUnsorted == 1) {
    (hn::Store(rows[kRow], kBytes, out + kRow * kLine), ...);
  } else {
    constexpr std::size_t kHalf = sizeof...(kRow) / 2;
    const Bytes next[] = {interleave<kSize, kRow % 2>(rows[kRow / 2], rows[kRow / 2 + kHalf])...};
    shuffle_group<kSize, kUnsorted / 2>(next, out, indices);
  }
}

template <std::size_t kSize, std::size_t... kRow>
HWY_INLINE void transpose_group(Matrices<kSize> m, std::uint8_t* out,
                                std::index_sequence<kRow...> indices) {
  for (std::size_t offset = 0; offset < kLine; offset += hn::Lanes(kBytes)) {
    const Bytes rows[] = {hn::LoadU(kBytes, m.in + kRow * m.in_pitch + offset)...};
    shuffle_group<kSize, sizeof...(kRow)>(rows, out + offset, indices);
  }
}

// One line's worth of columns, of up to `kGroupsPerTile` groups of rows.
template <std::size_t kSize>
HWY_INLINE void transpose_tile(Matrices<kSize> m, std::size_t groups, bool stream) {
  constexpr std::size_t kGroup = kBlock / kSize;
  constexpr std::size_t kGroupBytes = kGroup * kLine;
  alignas(kLine) std::uint8_t tile[kGroupsPerTile * kGroupBytes];
  for (std::size_t group = 0; group < groups; ++group) {
    transpose_group(m.at(group * kGroup, 0), tile + group * kGroupBytes,
                    std::make_index_sequence<kGroup>());
  }
  for (std::size_t column = 0; column < kLine / kSize; ++column) {
    const std::uint8_t* blocks = tile + column % kGroup * kLine + column / kGroup * kBlock;
    std::uint8_t* out = m.at(0, column).out;
    if (stream) {
      HWY_UNROLL(4)
      for (std::size_t group = 0; group < kGroupsPerTile; ++group) {
        hn::Stream(hn::Load(kBlockBytes, blocks + group * kGroupBytes), kBlockBytes,
                   out + group * kBlock);
      }
    } else {
      for (std::size_t group = 0; group < groups; ++group) {
        std::memcpy(out + group * kBlock, blocks + group * kGroupBytes, kBlock);
      }
    }
  }
}

template <std::size_t kSize>
void transpose_matrix(Matrices<kSize> m, std::size_t rows, std::size_t columns) {
  constexpr std::size_t kGroup = kBlock / kSize;
  constexpr std::size_t kStrip = kLine / kSize;
  if (rows < kGroup || columns < kStrip) return transpose_elements(m, rows, columns);

  // Where every row of the destination has the same alignment, a short first tile puts the others
  // on whole lines. Those are stored past the cache, which saves reading each from memory first.
  const auto address = reinterpret_cast<std::uintptr_t>(m.out);
  const bool lined_up = address % kBlock == 0 && m.out_pitch % kLine == 0;
  const bool uncached = columns * m.out_pitch > kUncachedSpan;
  const std::size_t first_groups = kGroupsPerTile - (lined_up ? address % kLine / kBlock : 0);

  // A source in no cache is read a band of rows at a time, while the next band is on its way.
  constexpr std::size_t kBandRows = kGroupsPerTile * kGroup;
  const bool by_bands = !uncached && rows * m.in_pitch > kUncachedSpan && rows >= 2 * kBandRows;
  for (std::size_t next_row = 0; by_bands && next_row < rows; next_row += kBandRows) {
    const std::size_t row = std::min(next_row, rows - kBandRows);
    const std::size_t ahead = std::min(row + kBandRows, rows - kBandRows);
    for (std::size_t next = 0; next < columns; next += kStrip) {
      const std::size_t column = std::min(next, columns - kStrip);
      for (std::size_t i = 0; i < kBandRows; ++i) hwy::Prefetch(m.at(ahead + i, column).in);
      transpose_tile(m.at(row, column), kGroupsPerTile, false);
    }
  }
  if (by_bands) return;

  for (std::size_t next = 0; next < columns; next += kStrip) {
    // The last strip overlaps the one before, and so does the last group.
    const std::size_t column = std::min(next, columns - kStrip);
    const bool prefetch = uncached && column + 2 * kStrip <= columns;
    for (std::size_t row = 0; row < rows;) {
      row = std::min(row, rows - kGroup);
      const std::size_t groups =
          std::min(row == 0 ? first_groups : kGroupsPerTile, (rows - row) / kGroup);
      const bool stream = uncached && lined_up && groups == kGroupsPerTile;
      for (std::size_t i = 0; prefetch && !stream && i < kStrip; ++i) {
        hwy::Prefetch(m.at(row, column + kStrip + i).out);
      }
      transpose_tile(m.at(row, column), groups, stream);
      row += groups * kGroup;
    }
  }
  if (uncached && lined_up) hwy::FlushStream();
}

#endif

void transpose_any(const void* in, std::size_t in_stride, void* out, std::size_t out_stride,
                   std::size_t rows, std::size_t columns, std::size_t size) {
  const auto* from = static_cast<const std::uint8_t*>(in);
  auto* to = static_cast<std::uint8_t*>(out);
  const std::size_t in_pitch = in_stride * size;
  const std::size_t out_pitch = out_stride * size;
  switch (size) {
    case 1:
      return transpose_matrix<1>({from, in_pitch, to, out_pitch}, rows, columns);
    case 2:
      return transpose_matrix<2>({from, in_pitch, to, out_pitch}, rows, columns);
    case 4:
      return transpose_matrix<4>({from, in_pitch, to, out_pitch}, rows, columns);
    case 8:
      return transpose_matrix<8>({from, in_pitch, to, out_pitch}, rows, columns);
    default:
      return transpose_matrix<16>({from, in_pitch, to, out_pitch}, rows, columns);
  }
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(stream_bytes);
HWY_EXPORT(transpose_any);

void copy_past_cache(const std::byte* in, std::byte* out, std::size_t bytes) {
  HWY_DYNAMIC_DISPATCH(stream_bytes)
  (reinterpret_cast<const std::uint8_t*>(in), reinterpret_cast<std::uint8_t*>(out), bytes);
}

void transpose_block(const void* in, std::size_t in_stride, void* out, std::size_t out_stride,
                     std::size_t rows, std::size_t columns, std::size_t element_bytes) {
  HWY_DYNAMIC_DISPATCH(transpose_any)(in, in_stride, out, out_stride, rows, columns, element_bytes);
}

}  // namespace statedict::detail
#endif
