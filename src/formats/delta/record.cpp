#include "formats/delta/record.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "io/zstd.hpp"
#include "ops/kernels/changes.hpp"

namespace statedict::detail {
namespace {

// A gap is less than the words of a chunk.
constexpr std::size_t kGapPlanes = 3;
constexpr std::size_t kMostPositions = kChunkBytes / 2 + kSparePositions;
static_assert(kLongestRecord + (kGapPlanes * kChunkBytes / 2) <= kScratchBytes);
static_assert(kMostPositions * sizeof(std::uint32_t) <= kScratchBytes);

[[noreturn]] void fail_record() { fail(ErrorKind::corrupt, "a chunk of the delta is damaged"); }

class RecordWriter {
 public:
  explicit RecordWriter(std::byte* start) : start_(start), next_(start) {}

  void number(std::size_t value) {
    for (; value >= 128; value >>= 7) *next_++ = static_cast<std::byte>(value | 128);
    *next_++ = static_cast<std::byte>(value);
  }

  void planes(const std::byte* planes, std::size_t how_many, std::size_t count) {
    for (std::size_t p = 0; p < how_many; ++p) plane({planes + p * count, count});
  }

  void plane(std::span<const std::byte> bytes, bool is_noise = false) {
    constexpr std::size_t kShortestPacked = 48;  // A frame's header and table outweigh any gain.
    constexpr std::size_t kLongestNumber = 3;
    if (bytes[0] == std::byte{} && std::memcmp(&bytes[0], &bytes[0] + 1, bytes.size() - 1) == 0)
      return number(0);
    // A plane that shrinks by less than a 16th is not worth the time to decode it.
    const std::span frame(next_ + kLongestNumber, bytes.size() - bytes.size() / 16 - 1);
    const std::size_t size =
        is_noise || bytes.size() < kShortestPacked ? 0 : zstd_pack_noise(bytes, frame);
    if (size != 0) bytes = frame.first(size);
    number(bytes.size());
    std::memmove(next_, bytes.data(), bytes.size());
    next_ += bytes.size();
  }

  [[nodiscard]] std::span<const std::byte> bytes() const { return {start_, next_}; }

 private:
  std::byte* start_;
  std::byte* next_;
};

class RecordReader {
 public:
  explicit RecordReader(std::span<const std::byte> rest) : rest_(rest) {}

  std::size_t number() {
    std::size_t value = 0;
    for (int shift = 0; shift < 21 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<std::size_t>(take(1)[0]);
      value |= (byte & 127) << shift;
      if (byte < 128) return value;
    }
    fail_record();
  }

  void planes(std::byte* planes, std::size_t how_many, std::size_t count) {
    for (std::byte* plane = planes; plane < planes + how_many * count; plane += count) {
      const std::span<const std::byte> stored = take(number());
      if (stored.empty()) {
        std::memset(plane, 0, count);
      } else if (stored.size() == count) {
        std::memcpy(plane, stored.data(), count);
      } else {
        zstd_unpack(stored, {plane, count});
      }
    }
  }

  void expect_end() const {
    if (!rest_.empty()) fail_record();
  }

 private:
  std::span<const std::byte> take(std::size_t count) {
    if (count > rest_.size()) fail_record();
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }

  std::span<const std::byte> rest_;
};

}  // namespace

RecordCoder::RecordCoder(DType dtype, KernelInputs& inputs)
    : width_(element_size(component_type(dtype))),
      rotates_(width_ > 1 && is_floating(component_type(dtype))),
      record_(static_cast<std::byte*>(inputs.borrow(kScratchBytes))),
      planes_(record_ + kLongestRecord),
      positions_(static_cast<std::uint32_t*>(inputs.borrow(kScratchBytes))) {}

RecordCoder::Record RecordCoder::encode(const std::byte* old, std::span<const std::byte> chunk) {
  const std::size_t words = chunk.size() / width_;
  const std::size_t changes =
      old != nullptr ? find_changes(old, chunk.data(), words, width_, positions_, words / 2)
                     : words;
  if (changes == 0) return {};
  RecordWriter out(record_);
  if (changes > words / 2) {
    split_planes(chunk.data(), words, width_, rotates_, planes_);
    out.planes(planes_, width_, words);
    return {out.bytes(), true};
  }
  out.number(changes);
  auto* const gaps = reinterpret_cast<std::uint8_t*>(planes_);
  const std::uint32_t* const positions = positions_;
  for (std::size_t i = 0, next = 0; i < changes; ++i) {
    const std::size_t gap = positions[i] - std::exchange(next, positions[i] + 1);
    gaps[i] = static_cast<std::uint8_t>(gap);
    gaps[changes + i] = static_cast<std::uint8_t>(gap >> 8);
    gaps[2 * changes + i] = static_cast<std::uint8_t>(gap >> 16);
  }
  // The low bytes of long gaps take every value about equally often.
  out.plane({planes_, changes}, /*is_noise=*/words / changes > 80);
  out.planes(planes_ + changes, kGapPlanes - 1, changes);
  take_differences(old, chunk.data(), width_, positions_, changes, planes_);
  out.planes(planes_, width_, changes);
  return {out.bytes(), false};
}

void RecordCoder::decode_whole(std::span<const std::byte> record, std::span<std::byte> chunk) {
  RecordReader in(record);
  in.planes(planes_, width_, chunk.size() / width_);
  in.expect_end();
  join_planes(planes_, chunk.size() / width_, width_, rotates_, chunk.data());
}

void RecordCoder::patch(std::span<const std::byte> record, std::span<std::byte> chunk, bool undo) {
  const std::size_t words = chunk.size() / width_;
  RecordReader in(record);
  const std::size_t changes = in.number();
  if (changes > words / 2) fail_record();
  in.planes(planes_, kGapPlanes, changes);
  const auto* const gaps = reinterpret_cast<const std::uint8_t*>(planes_);
  std::uint32_t* const positions = positions_;
  std::uint64_t next = 0;
  for (std::size_t i = 0; i < changes; ++i) {
    next += 1 + (gaps[i] | gaps[changes + i] << 8 | gaps[2 * changes + i] << 16);
    positions[i] = static_cast<std::uint32_t>(next - 1);
  }
  if (next > words) fail_record();
  in.planes(planes_, width_, changes);
  in.expect_end();
  add_differences(chunk.data(), width_, positions_, changes, planes_, undo);
}

}  // namespace statedict::detail
