// Every type is runs of small integers, each run with a scale and perhaps an offset. A decoder says
// where a block keeps these. The comment above it lists the block's fields, with their bytes.
#include "ops/kernels/block_decoders.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "ops/kernels/block_fields.hpp"
#include "ops/kernels/codebooks.hpp"
#include "transfer/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/block_decoders.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace statedict::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Bytes = const std::uint8_t*;

// The shortest run has eight values.
using IntTag = hn::CappedTag<std::int32_t, 8>;
using Ints = hn::Vec<IntTag>;
constexpr IntTag kInts;
constexpr hn::Rebind<float, IntTag> kFloats;

HWY_INLINE Ints all(std::int32_t value) { return hn::Set(kInts, value); }

HWY_INLINE Ints signed_at(const void* bytes) {
  return hn::PromoteTo(
      kInts, hn::LoadU(hn::Rebind<std::int8_t, IntTag>(), static_cast<const std::int8_t*>(bytes)));
}

// The same bits of each byte.
HWY_INLINE Ints bits_at(Bytes bytes, int shift, int mask) {
  const Ints whole = hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<std::uint8_t, IntTag>(), bytes));
  return hn::And(hn::ShiftRightSame(whole, shift), all(mask));
}

// `yes` in the lanes whose bit of `word` is set, from bit `first` on, and `no` in the others.
HWY_INLINE Ints by_bit(std::uint32_t word, int first, Ints yes, Ints no) {
  constexpr std::array<std::int32_t, 8> kBits = {1, 2, 4, 8, 16, 32, 64, 128};
  const Ints byte = all(static_cast<std::int32_t>(word >> first & 0xff));
  return hn::IfThenElse(hn::TestBit(byte, hn::LoadU(kInts, kBits.data())), yes, no);
}

// Writes a run, whose integers from the `i`th on are `codes(i)`. Adding -0 changes no value.
template <int kCount, class Codes>
HWY_INLINE void emit(float* out, float scale, const Codes& codes, float offset = -0.0F) {
  for (int i = 0; i < kCount; i += static_cast<int>(hn::Lanes(kInts))) {
    const auto scaled = hn::Mul(hn::ConvertTo(kFloats, codes(i)), hn::Set(kFloats, scale));
    hn::StoreU(hn::Add(scaled, hn::Set(kFloats, offset)), kFloats, out + i);
  }
}

// The low nibbles of `kCount / 2` bytes and then the high ones, each standing for one of `levels`.
template <int kCount>
HWY_INLINE void emit_levels(float* out, float scale, Bytes bytes, const Levels& levels) {
  std::array<std::int8_t, kCount> codes;
  for (int i = 0; i < kCount / 2; ++i) {
    codes[i] = levels[bytes[i] & 15];
    codes[i + kCount / 2] = levels[bytes[i] >> 4];
  }
  emit<kCount>(out, scale, [&](int i) HWY_ATTR { return signed_at(&codes[i]); });
}

// Eight values of a codebook, negated where `signs` has a bit.
HWY_INLINE void emit_signed(float* out, float scale, const void* entry, std::uint32_t signs) {
  emit<8>(out, scale, [&](int i) HWY_ATTR {
    const Ints magnitudes = signed_at(static_cast<Bytes>(entry) + i);
    return by_bit(signs, i, hn::Neg(magnitudes), magnitudes);
  });
}

// Eight values of the ternary codebook, each moved up or down by an eighth.
HWY_INLINE void emit_ternary(float* out, float scale, const std::int8_t* entry, bool down) {
  emit<8>(out, scale / 8, [&](int i) HWY_ATTR {
    return hn::Add(hn::ShiftLeft<3>(signed_at(entry + i)), all(down ? -1 : 1));
  });
}

// scale 2, [minimum 2,] [fifth bits 4,] nibbles 16. Without a minimum, the codes are centred.
template <int kBits, bool kHasMinimum>
HWY_INLINE void q4_or_q5(Bytes block, const Codebooks& /*books*/, float* out) {
  const Bytes rest = block + (kHasMinimum ? 4 : 2);
  const Bytes nibbles = rest + (kBits == 5 ? 4 : 0);
  const std::uint32_t fifth = kBits == 5 ? field_at<std::uint32_t>(rest) : 0;
  const int base = kHasMinimum ? 0 : -(1 << (kBits - 1));
  const float scale = half_at(block);
  const float minimum = kHasMinimum ? half_at(block + 2) : -0.0F;
  for (const int half : {0, 1}) {
    const auto codes = [&](int i) HWY_ATTR {
      const Ints start =
          kBits == 5 ? by_bit(fifth, 16 * half + i, all(base + 16), all(base)) : all(base);
      return hn::Add(bits_at(nibbles + i, 4 * half, 15), start);
    };
    emit<16>(out + 16 * half, scale, codes, minimum);
  }
}

// Q8_0: scale 2, codes 32. Q8_1 has a sum of 2 between them.
template <int kCodes>
HWY_INLINE void q8(Bytes block, const Codebooks& /*books*/, float* out) {
  emit<32>(out, half_at(block), [&](int i) HWY_ATTR { return signed_at(block + kCodes + i); });
}

// float32 scale 4, codes 256, sums 32.
HWY_INLINE void q8_k(Bytes block, const Codebooks& /*books*/, float* out) {
  emit<256>(out, field_at<float>(block), [&](int i) HWY_ATTR { return signed_at(block + 4 + i); });
}

// scale 2, signs 16.
HWY_INLINE void q1_0(Bytes block, const Codebooks& /*books*/, float* out) {
  emit<128>(out, half_at(block),
            [&](int i) HWY_ATTR { return by_bit(block[2 + i / 8], i % 8, all(1), all(-1)); });
}

// scale 2, codes 16. A byte has four neighbours, the first in its lowest bits.
HWY_INLINE void q2_0(Bytes block, const Codebooks& /*books*/, float* out) {
  std::array<std::int8_t, 64> codes;
  for (int i = 0; i < 64; ++i)
    codes[i] = static_cast<std::int8_t>((block[2 + i / 4] >> (i % 4 * 2) & 3) - 1);
  emit<64>(out, half_at(block), [&](int i) HWY_ATTR { return signed_at(&codes[i]); });
}

// Where a K type has the two bits of its run of 16: each 32 bytes hold four pairs of runs.
HWY_INLINE Ints two_bits(Bytes bytes, int run, int i) {
  return bits_at(bytes + run / 8 * 32 + run % 2 * 16 + i, run / 2 % 4 * 2, 3);
}

// scale and minimum of each run 16, codes 64, scale 2, scale of the minima 2.
HWY_INLINE void q2_k(Bytes block, const Codebooks& /*books*/, float* out) {
  const float scale = half_at(block + 80);
  const float minimum = half_at(block + 82);
  for (int run = 0; run < 16; ++run) {
    emit<16>(
        out + 16 * run, scale * real(block[run] & 15),
        [&](int i) HWY_ATTR { return two_bits(block + 16, run, i); },
        -(minimum * real(block[run] >> 4)));
  }
}

// third bits 32, low bits 64, low bits of the runs' scales 8, their high bits 4, scale 2.
HWY_INLINE void q3_k(Bytes block, const Codebooks& /*books*/, float* out) {
  const float scale = half_at(block + 108);
  for (int run = 0; run < 16; ++run) {
    const int low = block[96 + run % 8] >> (run / 8 * 4) & 15;
    const int high = block[104 + run % 4] >> (run / 4 * 2) & 3;
    emit<16>(out + 16 * run, scale * real((low | high << 4) - 32), [&](int i) HWY_ATTR {
      const Ints third = hn::ShiftLeft<2>(bits_at(block + run % 2 * 16 + i, run / 2, 1));
      return hn::Sub(hn::Or(two_bits(block + 32, run, i), third), all(4));
    });
  }
}

// scale 2, scale of the minima 2, six bits of each run's scale and minimum 12, [fifth bits 32,]
// nibbles 128.
template <int kBits>
HWY_INLINE void q4_or_q5_k(Bytes block, const Codebooks& /*books*/, float* out) {
  const float scale = half_at(block);
  const float minimum = half_at(block + 2);
  const Bytes nibbles = block + (kBits == 5 ? 48 : 16);
  for (int run = 0; run < 8; ++run) {
    // The last four runs have their high bits above those of the first four.
    const auto six_bits = [&](int which) {
      const int byte = block[4 + 4 * which + run % 4];
      return real(run < 4 ? byte & 63 : (block[8 + run] >> (4 * which) & 15) | (byte >> 6) << 4);
    };
    const auto codes = [&](int i) HWY_ATTR {
      const Ints low = bits_at(nibbles + run / 2 * 32 + i, run % 2 * 4, 15);
      return kBits == 5 ? hn::Or(low, hn::ShiftLeft<4>(bits_at(block + 16 + i, run, 1))) : low;
    };
    emit<32>(out + 32 * run, scale * six_bits(0), codes, -(minimum * six_bits(1)));
  }
}

// nibbles 128, high bits 64, each run's scale 16, scale 2.
HWY_INLINE void q6_k(Bytes block, const Codebooks& /*books*/, float* out) {
  const float scale = half_at(block + 208);
  for (int run = 0; run < 16; ++run) {
    const auto own = static_cast<float>(field_at<std::int8_t>(block + 192 + run));
    emit<16>(out + 16 * run, scale * own, [&](int i) HWY_ATTR {
      const Ints low = bits_at(block + run / 8 * 64 + run % 4 * 16 + i, run / 4 % 2 * 4, 15);
      return hn::Sub(hn::Or(low, hn::ShiftLeft<4>(two_bits(block + 128, run, i))), all(32));
    });
  }
}

// Five ternary digits in each of 32 bytes and then of 16, four in each of 4, scale 2. A byte is a
// fraction in base three.
HWY_INLINE void tq1_0(Bytes block, const Codebooks& /*books*/, float* out) {
  std::array<std::int8_t, 256> codes;
  std::int8_t* next = codes.data();
  const float scale = half_at(block + 52);
  for (const int width : {32, 16, 4}) {
    for (int power = 1; power <= (width == 4 ? 27 : 81); power *= 3) {
      for (int i = 0; i < width; ++i) {
        *next++ = static_cast<std::int8_t>((block[i] * power & 255) * 3 / 256 - 1);
      }
    }
    block += width;
  }
  emit<256>(out, scale, [&](int i) HWY_ATTR { return signed_at(&codes[i]); });
}

// codes 64, scale 2.
HWY_INLINE void tq2_0(Bytes block, const Codebooks& /*books*/, float* out) {
  const float scale = half_at(block + 64);
  for (int run = 0; run < 16; ++run) {
    emit<16>(out + 16 * run, scale,
             [&](int i) HWY_ATTR { return hn::Sub(two_bits(block, run, i), all(1)); });
  }
}

// exponent 1, nibbles 16.
HWY_INLINE void mxfp4(Bytes block, const Codebooks& /*books*/, float* out) {
  emit_levels<32>(out, std::ldexp(1.0F, block[0] - 128), block + 1, kDoubledFloat4);
}

// each run's scale 4, nibbles 32. A scale is a float8 without a sign, whose NaN counts as zero.
HWY_INLINE void nvfp4(Bytes block, const Codebooks& /*books*/, float* out) {
  for (int run = 0; run < 4; ++run) {
    const int exponent = block[run] >> 3 & 15;
    const int digits = block[run] == 0x7f ? 0 : (block[run] & 7) + (exponent > 0 ? 8 : 0);
    emit_levels<16>(out + 16 * run, real(digits << std::max(exponent, 1)) * 0x1p-11F,
                    block + 4 + 8 * run, kDoubledFloat4);
  }
}

// scale 2, nibbles 16.
HWY_INLINE void iq4_nl(Bytes block, const Codebooks& /*books*/, float* out) {
  emit_levels<32>(out, half_at(block), block + 2, kNonLinearLevels);
}

// scale 2, high bits of the runs' scales 2, their low bits 4, nibbles 128.
HWY_INLINE void iq4_xs(Bytes block, const Codebooks& /*books*/, float* out) {
  for (int run = 0; run < 8; ++run) {
    const int high = field_at<std::uint16_t>(block + 2) >> (2 * run) & 3;
    emit_levels<32>(out + 32 * run,
                    half_at(block) * real((nibble_at(block + 4, run) | high << 4) - 32),
                    block + 8 + 16 * run, kNonLinearLevels);
  }
}

// scale 2; then for each four entries, their indices 4, and their signs below their scale 4.
HWY_INLINE void iq2_xxs(Bytes block, const Codebooks& books, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) {
    const Bytes group = block + 2 + i / 4 * 8;
    const auto word = field_at<std::uint32_t>(group + 4);
    emit_signed(out + 8 * i, scale * odd(word >> 28) / 8, &books.iq2_xxs[8 * group[i % 4]],
                with_parity(word >> (i % 4 * 7)));
  }
}

// scale 2, each entry's index below its signs 64, a scale for each two entries 8.
HWY_INLINE void iq2_xs(Bytes block, const Codebooks& books, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) {
    const auto word = field_at<std::uint16_t>(block + 2 + 2 * i);
    emit_signed(out + 8 * i, scale * odd(nibble_at(block + 66, i / 2)) / 8,
                &books.iq2_xs[8 * (word & 511)], with_parity(word >> 9));
  }
}

// scale 2, indices 32, signs 32, the indices' high bits 8, a scale for each two entries 8.
HWY_INLINE void iq2_s(Bytes block, const Codebooks& books, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) {
    const int index = block[2 + i] | (block[66 + i / 4] >> (i % 4 * 2) & 3) << 8;
    emit_signed(out + 8 * i, scale * odd(nibble_at(block + 74, i / 2)) / 8, &books.iq2_s[8 * index],
                block[34 + i]);
  }
}

// scale 2, indices of entries of four values 64; then for each 32 values, signs below a scale 4.
HWY_INLINE void iq3_xxs(Bytes block, const Codebooks& books, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) {
    const auto word = field_at<std::uint32_t>(block + 66 + i / 4 * 4);
    const std::uint64_t both = two_entries(books.iq3_xxs, block[2 + 2 * i], block[3 + 2 * i]);
    emit_signed(out + 8 * i, scale * odd(word >> 28) / 4, &both, with_parity(word >> (i % 4 * 7)));
  }
}

// scale 2, indices 64, their ninth bits 8, signs 32, a scale for each 32 values 4.
HWY_INLINE void iq3_s(Bytes block, const Codebooks& books, float* out) {
  const float scale = half_at(block);
  const auto index = [&](int i) { return block[2 + i] | (block[66 + i / 8] >> (i % 8) & 1) << 8; };
  for (int i = 0; i < 32; ++i) {
    const std::uint64_t both = two_entries(books.iq3_s, index(2 * i), index(2 * i + 1));
    emit_signed(out + 8 * i, scale * odd(nibble_at(block + 106, i / 4)), &both, block[74 + i]);
  }
}

// scale 2, indices 32; then for each four entries, their high bits, scale and direction 2.
HWY_INLINE void iq1_s(Bytes block, const Codebooks& books, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) {
    const auto word = field_at<std::uint16_t>(block + 34 + i / 4 * 2);
    const int index = block[2 + i] | (word >> (i % 4 * 3) & 7) << 8;
    emit_ternary(out + 8 * i, scale * odd(word >> 12 & 7), &books.iq1_s[8 * index],
                 word >> 15 != 0);
  }
}

// indices 32, each one's high bits and direction 16, a scale for each two entries 8. The top
// nibbles of the last four pairs of bytes make up the block's scale.
HWY_INLINE void iq1_m(Bytes block, const Codebooks& books, float* out) {
  const auto word = [&](int i) { return field_at<std::uint16_t>(block + 48 + 2 * i); };
  const float scale =
      half_value(word(0) >> 12 | (word(1) >> 12) << 4 | (word(2) >> 12) << 8 | (word(3) & 0xf000));
  for (int i = 0; i < 32; ++i) {
    const int high = nibble_at(block + 32, i);
    emit_ternary(out + 8 * i, scale * odd(word(i / 8) >> (i / 2 % 4 * 3) & 7),
                 &books.iq1_s[8 * (block[i] | (high & 7) << 8)], high >= 8);
  }
}

template <void (*kDecode)(Bytes, const Codebooks&, float*)>
void decode_each(const BlockType& type, Bytes blocks, std::int64_t count, float* out) {
  const Codebooks& books = codebooks();
  for (; count > 0; --count, blocks += type.bytes, out += type.values) kDecode(blocks, books, out);
}

void decode_any(const BlockType& type, Bytes blocks, std::int64_t count, float* out) {
  using Loop = void (*)(const BlockType&, Bytes, std::int64_t, float*);
  static constexpr auto kLoops = std::to_array<std::pair<std::string_view, Loop>>({
      {"Q4_0", decode_each<q4_or_q5<4, false>>},
      {"Q4_1", decode_each<q4_or_q5<4, true>>},
      {"Q5_0", decode_each<q4_or_q5<5, false>>},
      {"Q5_1", decode_each<q4_or_q5<5, true>>},
      {"Q8_0", decode_each<q8<2>>},
      {"Q8_1", decode_each<q8<4>>},
      {"Q1_0", decode_each<q1_0>},
      {"Q2_0", decode_each<q2_0>},
      {"Q2_K", decode_each<q2_k>},
      {"Q3_K", decode_each<q3_k>},
      {"Q4_K", decode_each<q4_or_q5_k<4>>},
      {"Q5_K", decode_each<q4_or_q5_k<5>>},
      {"Q6_K", decode_each<q6_k>},
      {"Q8_K", decode_each<q8_k>},
      {"TQ1_0", decode_each<tq1_0>},
      {"TQ2_0", decode_each<tq2_0>},
      {"MXFP4", decode_each<mxfp4>},
      {"NVFP4", decode_each<nvfp4>},
      {"IQ4_NL", decode_each<iq4_nl>},
      {"IQ4_XS", decode_each<iq4_xs>},
      {"IQ2_XXS", decode_each<iq2_xxs>},
      {"IQ2_XS", decode_each<iq2_xs>},
      {"IQ2_S", decode_each<iq2_s>},
      {"IQ3_XXS", decode_each<iq3_xxs>},
      {"IQ3_S", decode_each<iq3_s>},
      {"IQ1_S", decode_each<iq1_s>},
      {"IQ1_M", decode_each<iq1_m>},
  });
  for (const auto& [name, loop] : kLoops) {
    if (name == type.name) return loop(type, blocks, count, out);
  }
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(decode_any);

void decode_blocks(const BlockType& type, const std::uint8_t* blocks, std::int64_t count,
                   float* out) {
  HWY_DYNAMIC_DISPATCH(decode_any)(type, blocks, count, out);
}

}  // namespace statedict::detail
#endif
