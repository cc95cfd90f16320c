// A K block has runs whose scales are small integers times one float16. The scales are searched
// for, then rounded, and the codes are chosen last. ops/kernels/block_decoders.cpp has the layouts.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "ops/block_encoders.hpp"
#include "ops/kernels/block_fields.hpp"
#include "ops/kernels/scale_search.hpp"

namespace statedict::detail {
namespace {

// A block before it is packed.
struct BlockParts {
  std::uint16_t scale;  // As float16, as is the next.
  std::uint16_t minimum;
  const int* run_scales;
  const int* run_minima;
  const std::uint8_t* codes;
};

struct SearchedType {
  CodeRange range;
  int runs;  // In a block.
  // The integer that the largest scale of a run gets. A negative one allows both signs.
  int top;
  int bytes;
  void (*pack)(const BlockParts& parts, std::uint8_t* out);
};

// Rounding away from zero keeps the largest run's scale in range, also where float16 is coarse.
std::uint16_t half_bits(float value, bool rounds_away) {
  const float size = std::abs(value);
  const std::uint32_t bits =
      size < 0x1p-14F
          ? static_cast<std::uint32_t>(rounds_away ? std::ceil(size * 0x1p24F)
                                                   : std::round(size * 0x1p24F))
          : ((std::bit_cast<std::uint32_t>(size) + (rounds_away ? 0x1fff : 0x1000)) >> 13) -
                (112U << 10);
  if (bits >= 0x7c00) fail_block_range();
  return static_cast<std::uint16_t>(bits | (value < 0 ? 0x8000 : 0));
}

// The scales, or the offsets, of the runs that are searched together.
struct RoundedLevels {
  std::array<std::uint16_t, kRunsAtOnce> halves{};  // By block.
  PerRun unit{};
  std::array<int, kRunsAtOnce> multiples{};
  int lowest;
  int highest;

  RoundedLevels(const SearchedType& type, const PerRun& exact, float sign)
      : lowest(std::min(type.top, 0)), highest(type.top < 0 ? -type.top - 1 : type.top) {
    for (int first = 0; first < kRunsAtOnce; first += type.runs) {
      float largest = 0;
      for (int run = first; run < first + type.runs; ++run)
        largest = std::abs(exact[run]) > std::abs(largest) ? exact[run] : largest;
      const std::uint16_t half = half_bits(sign * largest / real(type.top), type.runs > 1);
      halves[first / type.runs] = half;
      const float own = sign * half_value(half);
      for (int run = first; run < first + type.runs; ++run) {
        unit[run] = own;
        multiples[run] = own == 0 ? 0 : static_cast<int>(std::floor(exact[run] / own + 0.5F));
      }
    }
  }

  [[nodiscard]] int moved(int run, int by) const {
    return std::clamp(multiples[run] + by, lowest, highest);
  }
  [[nodiscard]] PerRun values(int by = 0) const {
    PerRun all{};
    for (int run = 0; run < kRunsAtOnce; ++run) all[run] = unit[run] * real(moved(run, by));
    return all;
  }
};

// The nearest multiples are often not the best, since the codes change with them.
void choose_multiples(const Runs& runs, RoundedLevels& scales, RoundedLevels& offsets) {
  PerRun least;
  least.fill(HUGE_VALF);
  std::array<std::pair<int, int>, kRunsAtOnce> best{};
  for (const int scale_by : {0, -1, 1}) {
    for (const int offset_by : {0, -1, 1}) {
      if (offset_by != 0 && !runs.range.has_offset) continue;
      const PerRun errors = errors_of(runs, {scales.values(scale_by), offsets.values(offset_by)});
      for (int run = 0; run < kRunsAtOnce; ++run) {
        if (errors[run] < least[run]) best[run] = {scale_by, offset_by};
        least[run] = std::min(least[run], errors[run]);
      }
    }
  }
  for (int run = 0; run < kRunsAtOnce; ++run) {
    scales.multiples[run] = scales.moved(run, best[run].first);
    offsets.multiples[run] = offsets.moved(run, best[run].second);
  }
}

void encode_by_search(const SearchedType& type, const float* values, const float* importance,
                      std::int64_t blocks, std::uint8_t* out) {
  const int block_length = type.runs * type.range.length;
  const int at_once = kRunsAtOnce / type.runs;
  expect_block_range(values, blocks * block_length);
  Runs runs{type.range, {}, {}, {}};
  std::array<std::uint8_t, std::size_t{kRunsAtOnce} * kLongestRun> codes{};
  std::array<std::array<float, codes.size()>, 2> padded{};
  for (std::int64_t first = 0; first < blocks; first += at_once) {
    const auto count = static_cast<int>(std::min<std::int64_t>(at_once, blocks - first));
    const auto whole = [&](const float* all, int which) -> const float* {
      if (all == nullptr) return nullptr;
      if (count == at_once) return all + first * block_length;
      std::copy_n(all + first * block_length, count * block_length, padded[which].begin());
      return padded[which].data();
    };
    const RunLevels exact = fit_runs(runs, whole(values, 0), whole(importance, 1));
    RoundedLevels scales(type, exact.scale, 1);
    RoundedLevels offsets(type, exact.offset, type.runs > 1 ? -1 : 1);
    if (type.runs > 1) choose_multiples(runs, scales, offsets);
    codes_of(runs, {scales.values(), offsets.values()}, codes.data());
    for (int block = 0; block < count; ++block, out += type.bytes) {
      std::memset(out, 0, type.bytes);
      const int run = block * type.runs;
      type.pack({scales.halves[block], offsets.halves[block], &scales.multiples[run],
                 &offsets.multiples[run], &codes[std::size_t{1} * block * block_length]},
                out);
    }
  }
}

void put_half(std::uint16_t half, std::uint8_t* out) { std::memcpy(out, &half, sizeof half); }

// Takes `kBits` of each code from bit `shift` on. Codes that lie `kApart` apart share a byte.
template <int kBits, int kApart>
void pack_field(const std::uint8_t* codes, int shift, std::uint8_t* out) {
  for (const std::uint8_t* const end = codes + 256; codes < end; out += kApart) {
    std::array<std::uint8_t, kApart> bytes{};
    for (int at = 0; at < 8; at += kBits, codes += kApart) {
      for (int i = 0; i < kApart; ++i) bytes[i] |= (codes[i] >> shift & ((1 << kBits) - 1)) << at;
    }
    std::memcpy(out, bytes.data(), kApart);
  }
}

template <int kBits, bool kHasMinimum>
void pack_simple(const BlockParts& parts, std::uint8_t* out) {
  put_half(parts.scale, out);
  if (kHasMinimum) put_half(parts.minimum, out + 2);
  pack_simple_codes(parts.codes, kBits, out + (kHasMinimum ? 4 : 2));
}

void pack_q2_k(const BlockParts& parts, std::uint8_t* out) {
  for (int run = 0; run < 16; ++run) out[run] = parts.run_scales[run] | parts.run_minima[run] << 4;
  pack_field<2, 32>(parts.codes, 0, out + 16);
  put_half(parts.scale, out + 80);
  put_half(parts.minimum, out + 82);
}

void pack_q3_k(const BlockParts& parts, std::uint8_t* out) {
  pack_field<1, 32>(parts.codes, 2, out);
  pack_field<2, 32>(parts.codes, 0, out + 32);
  for (int run = 0; run < 16; ++run) {
    const int scale = parts.run_scales[run] + 32;
    out[96 + run % 8] |= (scale & 15) << (run / 8 * 4);
    out[104 + run % 4] |= (scale >> 4) << (run / 4 * 2);
  }
  put_half(parts.scale, out + 108);
}

template <int kBits>
void pack_q4_or_q5_k(const BlockParts& parts, std::uint8_t* out) {
  put_half(parts.scale, out);
  put_half(parts.minimum, out + 2);
  for (const int which : {0, 1}) {
    const int* const own = which == 0 ? parts.run_scales : parts.run_minima;
    for (int run = 0; run < 4; ++run) {
      out[4 + 4 * which + run] = own[run] | (own[run + 4] >> 4) << 6;
      out[12 + run] |= (own[run + 4] & 15) << (4 * which);
    }
  }
  if (kBits == 5) pack_field<1, 32>(parts.codes, 4, out + 16);
  pack_field<4, 32>(parts.codes, 0, out + (kBits == 5 ? 48 : 16));
}

void pack_q6_k(const BlockParts& parts, std::uint8_t* out) {
  pack_field<4, 64>(parts.codes, 0, out);
  pack_field<2, 32>(parts.codes, 4, out + 128);
  for (int run = 0; run < 16; ++run) out[192 + run] = parts.run_scales[run] & 0xff;
  put_half(parts.scale, out + 208);
}

constexpr auto kSearchedTypes = std::to_array<SearchedType>({
    {{32, -8, 7, false}, 1, 1, 18, pack_simple<4, false>},
    {{32, 0, 15, true}, 1, 1, 20, pack_simple<4, true>},
    {{32, -16, 15, false}, 1, 1, 22, pack_simple<5, false>},
    {{32, 0, 31, true}, 1, 1, 24, pack_simple<5, true>},
    {{16, 0, 3, true}, 16, 15, 84, pack_q2_k},
    {{16, -4, 3, false}, 16, -32, 110, pack_q3_k},
    {{32, 0, 15, true}, 8, 63, 144, pack_q4_or_q5_k<4>},
    {{32, 0, 31, true}, 8, 63, 176, pack_q4_or_q5_k<5>},
    {{16, -32, 31, false}, 16, -128, 210, pack_q6_k},
});

template <std::size_t kIndex>
void encode_as(const float* values, const float* importance, std::int64_t blocks,
               std::uint8_t* out) {
  encode_by_search(kSearchedTypes[kIndex], values, importance, blocks, out);
}

}  // namespace

BlockEncoder searching_encoder(std::string_view type) {
  constexpr auto kEncoders =
      std::to_array<std::pair<std::string_view, BlockEncoder>>({{"Q4_0", encode_as<0>},
                                                                {"Q4_1", encode_as<1>},
                                                                {"Q5_0", encode_as<2>},
                                                                {"Q5_1", encode_as<3>},
                                                                {"Q2_K", encode_as<4>},
                                                                {"Q3_K", encode_as<5>},
                                                                {"Q4_K", encode_as<6>},
                                                                {"Q5_K", encode_as<7>},
                                                                {"Q6_K", encode_as<8>}});
  for (const auto& [name, encoder] : kEncoders) {
    if (name == type) return encoder;
  }
  return nullptr;
}

}  // namespace statedict::detail
