#include "compare/tally.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "tensor/dtype.hpp"
#include "transfer/kernels/elements.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

// Both sides of a block, as doubles, fit the first-level cache.
constexpr std::size_t kBlock = 1024;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Sums of squares below this prove that a double holds each integer exactly.
constexpr double kExactSquares = 0x1p104;

// Attention masks are -1e4 or lower, give or take rounding and the scores added to them.
constexpr double kSmallestMask = 9900;

// Whether both sides are masked out. Such elements would swamp the norms, as infinities would. At
// the usual values of masks, the sides may differ by as much as `norm` allows a whole tensor.
bool is_masked(double actual, double expected, double norm) {
  constexpr double kLargestHalf = 65504;
  const double size = std::abs(expected);
  if (size < kSmallestMask) return false;
  const auto is_near = [](double x, double mask) { return std::abs(x / mask - 1) <= 0.01; };
  if (size >= 0.99e9 || is_near(size, kLargestHalf) || is_near(expected, -1e4))
    return std::abs(actual - expected) <= std::max(norm, 0.0) * size;
  return expected < 0 && actual == expected;
}

bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

// One side of a chunk, a block at a time.
class ChunkSide {
 public:
  ChunkSide(const Chunk& chunk, DType dtype, DType widened)
      : bytes_(chunk.bytes.data()), size_(element_size(dtype)), dtype_(dtype), widened_(widened) {}

  [[nodiscard]] const std::byte* element(std::size_t at) const { return bytes_ + at * size_; }
  [[nodiscard]] bool is_wide_integer() const { return is_integral(dtype_) && size_ == 8; }

  void widen(std::size_t first, std::size_t count) {
    convert(element(first), dtype_, values.data(), widened_, count);
  }

  // `count` is a multiple of `kCompareLanes`, and the dtype fits float32.
  const float* floats(std::size_t first, std::size_t count) {
    if (dtype_ == DType::float32) return reinterpret_cast<const float*>(element(first));
    convert(element(first), dtype_, floats_.data(), DType::float32, count);
    return floats_.data();
  }

  // What the element at `at` lost when `widen` made it `rounded`. Doubles hold its halves exactly.
  [[nodiscard]] double lost(std::size_t at, double rounded) const {
    if (!is_wide_integer()) return 0;
    const double high = dtype_ == DType::int64
                            ? static_cast<double>(load_element<std::int32_t>(element(at), 1))
                            : load_element<std::uint32_t>(element(at), 1);
    return high * 0x1p32 - rounded + load_element<std::uint32_t>(element(at), 0);
  }

  void copy(std::size_t at, std::array<std::byte, 16>& out) const {
    std::memcpy(out.data(), element(at), size_);
  }

  alignas(64) std::array<double, 2 * kBlock> values;  // Room for complex numbers.

 private:
  alignas(64) std::array<float, kBlock> floats_;
  const std::byte* bytes_;
  std::size_t size_;
  DType dtype_;
  DType widened_;
};

class Scan {
 public:
  Scan(const Measure& measure, const Chunk& actual, const Chunk& expected)
      : measure_(measure),
        complex_(is_complex(measure.actual) || is_complex(measure.expected)),
        actual_(actual, measure.actual, complex_ ? DType::complex128 : DType::float64),
        expected_(expected, measure.expected, complex_ ? DType::complex128 : DType::float64),
        wide_(!measure.adjust && (actual_.is_wide_integer() || expected_.is_wide_integer())),
        may_have_masks_(!complex_ && !measure.adjust && is_floating(measure.expected)),
        fits_floats_(!measure.adjust && fits_float32(measure.actual) &&
                     fits_float32(measure.expected)),
        are_halves_(is_half(measure.actual) && is_half(measure.expected)),
        first_(actual.first),
        count_(static_cast<std::size_t>(actual.count)) {}

  // The kernel only tells which blocks hold the peaks, and those are searched at the end.
  Tally numbers() {
    Tally tally;
    std::size_t absolute_block = 0;
    std::size_t relative_block = 0;
    for (std::size_t block = 0; block < count_; block += kBlock) {
      const std::size_t size = std::min(kBlock, count_ - block);
      const double absolute = tally.absolute.error;
      const double relative = tally.relative.error;
      if (!add_as_floats(block, tally) && !add_vectorized(widen(block), tally))
        tally += one_by_one(block, size);
      if (tally.absolute.error > absolute) absolute_block = block;
      if (tally.relative.error > relative) relative_block = block;
    }
    if (tally.absolute.error == 0) return tally;
    const Tally found = one_by_one(absolute_block, widen(absolute_block));
    tally.absolute = found.absolute;
    tally.relative = relative_block == absolute_block
                         ? found.relative
                         : one_by_one(relative_block, widen(relative_block)).relative;
    return tally;
  }

  Tally bits() {
    Tally tally;
    const std::size_t size = element_size(measure_.actual);
    if (std::memcmp(actual_.element(0), expected_.element(0), count_ * size) == 0) return tally;
    for (std::size_t at = 0; at < count_; ++at) {
      if (std::memcmp(actual_.element(at), expected_.element(at), size) == 0) continue;
      ++tally.mismatches;
      note_errors(tally, at, kInfinity, kInfinity);
    }
    return tally;
  }

 private:
  std::size_t widen(std::size_t block) {
    const std::size_t size = std::min(kBlock, count_ - block);
    actual_.widen(block, size);
    expected_.widen(block, size);
    for (std::size_t i = 0; measure_.adjust && i < size; ++i) {
      measure_.adjust(actual_.values[i], expected_.values[i]);
    }
    return size;
  }

  [[nodiscard]] bool is_masked_at(std::size_t i) const {
    return may_have_masks_ &&
           is_masked(actual_.values[i], expected_.values[i], measure_.bounds.norm);
  }

  // The usual block: whole, finite and without masks. False for any other.
  bool add_as_floats(std::size_t block, Tally& tally) {
    if (!fits_floats_ || count_ - block < kBlock) return false;
    const bool same = measure_.actual == measure_.expected &&
                      std::memcmp(actual_.element(block), expected_.element(block),
                                  kBlock * element_size(measure_.actual)) == 0;
    const float* const expected = expected_.floats(block, kBlock);
    const BlockErrors errors = same ? no_errors(expected, kBlock)
                                    : errors_of(actual_.floats(block, kBlock), expected, tally);
    const double largest = may_have_masks_ ? kSmallestMask * kSmallestMask : kInfinity;
    if (!(errors.sums.dd < kInfinity && errors.sums.ee < largest)) return false;
    add(errors, kBlock, tally);
    return true;
  }

  BlockErrors errors_of(const float* actual, const float* expected, const Tally& so_far) const {
    const double known = so_far.relative.error;
    BlockErrors errors;
    if (so_far.mismatches > 0 || !are_halves_ ||
        !quiet_errors(actual, expected, kBlock, measure_.bounds, known, errors)) {
      errors = block_errors(actual, expected, kBlock, measure_.bounds, known);
    }
    return errors;
  }

  // A tally of its own for each block would cost half as much as the kernel.
  static void add(const BlockErrors& errors, std::size_t size, Tally& tally) {
    tally.mismatches += errors.mismatches;
    tally.finite += size;
    tally.absolute.error = std::max(tally.absolute.error, errors.absolute);
    tally.relative.error = std::max(tally.relative.error, errors.relative);
    tally.sums += errors.sums;
  }

  // False for a block that needs more care than the kernel takes.
  bool add_vectorized(std::size_t size, Tally& tally) {
    if (complex_) return false;
    std::size_t padded = size;
    for (; padded % kCompareLanes != 0; ++padded) {
      actual_.values[padded] = expected_.values[padded] = 0;
    }
    const BlockErrors errors =
        block_errors(actual_.values.data(), expected_.values.data(), padded, measure_.bounds);
    if (!(errors.sums.dd + errors.sums.ee < (wide_ ? kExactSquares : kInfinity))) return false;
    if (may_have_masks_ && errors.sums.ee >= kSmallestMask * kSmallestMask) {
      for (std::size_t i = 0; i < size; ++i) {
        if (is_masked_at(i)) return false;
      }
    }
    add(errors, size, tally);
    return true;
  }

  [[nodiscard]] Tally one_by_one(std::size_t block, std::size_t size) const {
    Tally tally;
    const std::size_t step = complex_ ? 2 : 1;
    for (std::size_t i = 0; i < size; ++i) {
      const std::size_t at = block + i;
      const double a = actual_.values[i * step];
      const double e = expected_.values[i * step];
      const double a_imag = complex_ ? actual_.values[i * step + 1] : 0;
      const double e_imag = complex_ ? expected_.values[i * step + 1] : 0;
      if (std::isfinite(a) && std::isfinite(e) && std::isfinite(a_imag) && std::isfinite(e_imag)) {
        const double d = wide_ ? a - e + (actual_.lost(at, a) - expected_.lost(at, e)) : a - e;
        const double error = complex_ ? std::hypot(d, a_imag - e_imag) : std::abs(d);
        const double magnitude = complex_ ? std::hypot(e, e_imag) : std::abs(e);
        const Bounds& bounds = measure_.bounds;
        tally.mismatches += std::isinf(error) || error > bounds.atol + bounds.rtol * magnitude;
        if (error > 0) note_errors(tally, at, error, error / magnitude);
        if (is_masked_at(i)) continue;
        ++tally.finite;
        tally.sums += {d, error * error, e, magnitude * magnitude, d * e};
        continue;
      }
      const bool a_nan = std::isnan(a) || std::isnan(a_imag);
      const bool e_nan = std::isnan(e) || std::isnan(e_imag);
      if ((a == e && a_imag == e_imag) || (measure_.bounds.equal_nan && a_nan && e_nan)) continue;
      ++tally.mismatches;
      ++(a_nan || e_nan ? tally.nan : tally.infinite);
      note_errors(tally, at, kInfinity, kInfinity);
    }
    return tally;
  }

  void note_errors(Tally& tally, std::size_t at, double absolute, double relative) const {
    for (const auto& [peak, error] :
         {std::pair(&tally.absolute, absolute), std::pair(&tally.relative, relative)}) {
      if (!(error > peak->error)) continue;
      peak->error = error;
      peak->index = first_ + static_cast<std::int64_t>(at);
      actual_.copy(at, peak->actual);
      expected_.copy(at, peak->expected);
    }
  }

  const Measure& measure_;
  bool complex_;
  ChunkSide actual_;
  ChunkSide expected_;
  bool wide_;
  bool may_have_masks_;
  bool fits_floats_;
  bool are_halves_;
  std::int64_t first_;
  std::size_t count_;
};

}  // namespace

Tally& Tally::operator+=(const Tally& later) {
  mismatches += later.mismatches;
  nan += later.nan;
  infinite += later.infinite;
  finite += later.finite;
  if (later.absolute.error > absolute.error) absolute = later.absolute;
  if (later.relative.error > relative.error) relative = later.relative;
  sums += later.sums;
  return *this;
}

Tally Measure::operator()(const Chunk& actual_chunk, const Chunk& expected_chunk) const {
  Scan scan(*this, actual_chunk, expected_chunk);
  return category(actual) == Category::opaque ? scan.bits() : scan.numbers();
}

std::string element_text(const std::byte* element, DType dtype) {
  const auto as = [&](auto value) {
    convert(element, dtype, &value, dtype_of<decltype(value)>, 1);
    return value;
  };
  if (is_complex(dtype)) {
    const DType part = component_type(dtype);
    const std::string imag = element_text(element + element_size(part), part);
    return element_text(element, part) + (imag.starts_with('-') ? "" : "+") + imag + "j";
  }
  if (category(dtype) == Category::opaque) {
    return fmt::format("{:#x}", element_size(dtype) == 1 ? load_element<std::uint8_t>(element, 0)
                                                         : load_element<std::uint16_t>(element, 0));
  }
  if (dtype == DType::bool_) return as(bool{}) ? "True" : "False";
  if (dtype == DType::uint64) return std::to_string(as(std::uint64_t{}));
  if (is_integral(dtype)) return std::to_string(as(std::int64_t{}));
  return dtype == DType::float64 ? real_text(as(double{})) : fmt::format("{}", as(float{}));
}

}  // namespace statedict::detail
