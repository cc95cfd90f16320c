#include "ops/block_encoders.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/fail.hpp"
#include "transfer/kernels.hpp"

namespace statedict::detail {
namespace {

constexpr int kBlock = 32;
using Codes = std::array<std::uint8_t, kBlock>;

// A scale that has no inverse is zero as float16, so its codes do not matter.
float inverse(float scale) {
  const float result = scale == 0 ? 0 : 1 / scale;
  return std::isfinite(result) ? result : 0;
}

// Of equal magnitudes, the first.
float extreme_of(const float* x) {
  float extreme = x[0];
  for (int i = 1; i < kBlock; ++i) extreme = std::abs(x[i]) > std::abs(extreme) ? x[i] : extreme;
  return extreme;
}

// Each of these writes a block's codes to `out`, and gives its float16 fields as float32.

template <int kBits>
void encode_centred(const float* x, float* fields, std::uint8_t* out) {
  constexpr int kMiddle = 1 << (kBits - 1);
  fields[0] = extreme_of(x) / -kMiddle;
  const float factor = inverse(fields[0]);
  Codes codes{};
  for (int i = 0; i < kBlock; ++i) {
    codes[i] = std::min(static_cast<int>(x[i] * factor + (kMiddle + 0.5F)), 2 * kMiddle - 1);
  }
  pack_simple_codes(codes.data(), kBits, out);
}

template <int kBits>
void encode_offset(const float* x, float* fields, std::uint8_t* out) {
  constexpr int kTop = (1 << kBits) - 1;
  const auto [low, high] = std::ranges::minmax(std::span(x, kBlock));
  fields[0] = (high - low) / kTop;
  fields[1] = low;
  const float factor = inverse(fields[0]);
  Codes codes{};
  for (int i = 0; i < kBlock; ++i) {
    // The ulp of `+ 0.5` decides ties, as it does in ggml.
    // NOLINTNEXTLINE(bugprone-incorrect-roundings)
    codes[i] = std::min(static_cast<int>((x[i] - low) * factor + 0.5F), kTop);
  }
  pack_simple_codes(codes.data(), kBits, out);
}

void encode_bytes(const float* x, float* fields, std::uint8_t* out) {
  fields[0] = std::abs(extreme_of(x)) / 127;
  const float factor = inverse(fields[0]);
  for (int i = 0; i < kBlock; ++i) {
    // Halves round away from zero.
    const float scaled = x[i] * factor;
    const int whole = static_cast<int>(scaled);
    out[i] = whole + static_cast<int>(2 * (scaled - static_cast<float>(whole)));
  }
}

template <auto kEncode, int kFields, int kCodeBytes>
void encode_all(const float* values, const float* /*importance*/, std::int64_t blocks,
                std::uint8_t* out) {
  constexpr int kFieldBytes = 2 * kFields;
  expect_block_range(values, blocks * kBlock);
  std::vector<float> fields(blocks * kFields);
  for (std::int64_t i = 0; i < blocks; ++i) {
    kEncode(values + i * kBlock, &fields[i * kFields],
            out + i * (kFieldBytes + kCodeBytes) + kFieldBytes);
  }
  std::vector<std::uint16_t> halves(fields.size());
  if (convert(fields.data(), DType::float32, halves.data(), DType::float16, fields.size())
          .overflowed > 0) {
    fail_block_range();
  }
  for (std::int64_t i = 0; i < blocks; ++i) {
    std::memcpy(out + i * (kFieldBytes + kCodeBytes), &halves[i * kFields], kFieldBytes);
  }
}

}  // namespace

// Each byte has a code of the first half and one of the second. Fifth bits come before them.
void pack_simple_codes(const std::uint8_t* codes, int bits, std::uint8_t* out) {
  if (bits == 5) {
    std::uint32_t fifth = 0;
    for (int i = 0; i < kBlock; ++i) fifth |= static_cast<std::uint32_t>(codes[i] >> 4) << i;
    std::memcpy(out, &fifth, sizeof fifth);
    out += sizeof fifth;
  }
  for (int i = 0; i < kBlock / 2; ++i) out[i] = (codes[i] & 15) | codes[i + kBlock / 2] << 4;
}

void fail_block_range() {
  fail(ErrorKind::range, "it has NaN, infinity or values too large for a block's float16 scale");
}

void expect_block_range(const float* values, std::int64_t count) {
  constexpr float kLargest = 1e30F;  // Well past what any scale allows, and safe to subtract.
  int misfits = 0;
  for (std::int64_t i = 0; i < count; ++i) misfits |= !(std::abs(values[i]) < kLargest);
  if (misfits != 0) fail_block_range();
}

BlockEncoder block_encoder(std::string_view type, bool has_importance) {
  if (type.ends_with("_K") || (has_importance && type != "Q8_0")) return searching_encoder(type);
  if (type == "Q4_0") return encode_all<encode_centred<4>, 1, 16>;
  if (type == "Q4_1") return encode_all<encode_offset<4>, 2, 16>;
  if (type == "Q5_0") return encode_all<encode_centred<5>, 1, 20>;
  if (type == "Q5_1") return encode_all<encode_offset<5>, 2, 20>;
  return type == "Q8_0" ? encode_all<encode_bytes, 1, 32> : nullptr;
}

}  // namespace statedict::detail
