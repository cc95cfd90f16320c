// Highway's own float16 and bfloat16 conversions truncate, or lose infinities, on several targets.
// So everything narrower than float32 is rounded here with integer operations.
#include "transfer/kernels/floats.hpp"

#include <cmath>
#include <limits>

#include "transfer/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transfer/kernels/floats.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace statedict::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using IntTag = hn::CappedTag<std::int32_t, kFloatLanes>;
using Ints = hn::Vec<IntTag>;
constexpr IntTag kInts;
constexpr hn::Rebind<float, IntTag> kFloats;

// The fields of a float32.
constexpr int kMantissaBits = 23;
constexpr int kBias = 127;
constexpr std::int32_t kMagnitude = 0x7fffffff;
constexpr std::int32_t kInfinity = 0x7f800000;
constexpr std::int32_t kNaN = 0x7fc00000;

// A sign, an exponent narrower than float32's, and a mantissa. The codes below have no sign.
struct SmallFloat {
  int mantissa_bits;
  int bias;
  std::int32_t largest;   // The code of the largest finite value.
  std::int32_t overflow;  // What PyTorch turns anything larger into.
  std::int32_t nan;

  // In the "fnuz" types, the code of negative zero is the only NaN.
  [[nodiscard]] constexpr bool has_negative_zero() const { return nan != 0x80; }
  [[nodiscard]] constexpr bool has_infinity() const {
    return overflow != largest && overflow != nan;
  }
};

constexpr SmallFloat kFloat16{10, 15, 0x7bff, 0x7c00, 0x7e00};
constexpr SmallFloat kE4M3{3, 7, 0x7e, 0x7e, 0x7f};
constexpr SmallFloat kE5M2{2, 15, 0x7b, 0x7c, 0x7f};
constexpr SmallFloat kE4M3Fnuz{3, 8, 0x7f, 0x80, 0x80};
constexpr SmallFloat kE5M2Fnuz{2, 16, 0x7f, 0x80, 0x80};

HWY_INLINE Ints all(std::int32_t value) { return hn::Set(kInts, value); }
HWY_INLINE auto power_of_two(int exponent) {
  return hn::BitCast(kFloats, all((kBias + exponent) << kMantissaBits));
}

// Drops the low bits, rounding to nearest and ties to even.
template <int kBits>
HWY_INLINE Ints round_off(Ints value) {
  const Ints odd = hn::And(hn::ShiftRight<kBits>(value), all(1));
  return hn::ShiftRight<kBits>(hn::Add(hn::Add(value, all((1 << (kBits - 1)) - 1)), odd));
}

// Each codec turns codes into the bits of float32s and back. `narrow` is given the bits and their
// magnitude, clamped to infinity's so that no sum overflows, and says which lanes are out of range.
using Mask = hn::Mask<IntTag>;

template <class T, const SmallFloat& kFormat>
struct SmallCodec {
  using Code = T;
  static constexpr int kSignShift = 32 - 8 * sizeof(T);
  static constexpr std::int32_t kSign = 1 << (8 * sizeof(T) - 1);
  static constexpr int kDropped = kMantissaBits - kFormat.mantissa_bits;
  static constexpr std::int32_t kRebias = (kBias - kFormat.bias) << kMantissaBits;
  static constexpr int kLeastExponent = 1 - kFormat.bias - kFormat.mantissa_bits;

  static HWY_INLINE Mask is_zero(Ints code) {
    return hn::Eq(kFormat.has_negative_zero() ? hn::And(code, all(kSign - 1)) : code, all(0));
  }

  static HWY_INLINE Ints widen(Ints code) {
    const Ints magnitude = hn::And(code, all(kSign - 1));
    const auto subnormal = hn::Mul(hn::ConvertTo(kFloats, magnitude), power_of_two(kLeastExponent));
    const Ints shifted = hn::ShiftLeft<kDropped>(magnitude);
    Ints bits = hn::IfThenElse(hn::Lt(magnitude, all(1 << kFormat.mantissa_bits)),
                               hn::BitCast(kInts, subnormal), hn::Add(shifted, all(kRebias)));
    const Mask special = kFormat.has_negative_zero() ? hn::Gt(magnitude, all(kFormat.largest))
                                                     : hn::Eq(code, all(kFormat.nan));
    bits = hn::IfThenElse(
        special, kFormat.has_infinity() ? hn::Or(shifted, all(kInfinity)) : all(kNaN), bits);
    return hn::Or(bits, hn::ShiftLeft<kSignShift>(hn::Xor(code, magnitude)));
  }

  static HWY_INLINE Ints narrow(Ints bits, Ints magnitude, Mask is_nan, Mask& beyond) {
    // Adding a float whose last place is the least subnormal makes the adder do the rounding.
    const auto anchor = power_of_two(kLeastExponent + kMantissaBits);
    const auto sum = hn::Add(hn::BitCast(kFloats, magnitude), anchor);
    Ints code = hn::IfThenElse(hn::Lt(magnitude, all(kRebias + (1 << kMantissaBits))),
                               hn::Sub(hn::BitCast(kInts, sum), hn::BitCast(kInts, anchor)),
                               round_off<kDropped>(hn::Sub(magnitude, all(kRebias))));
    beyond = hn::Gt(code, all(kFormat.largest));
    code = hn::IfThenElse(is_nan, all(kFormat.nan), hn::Min(code, all(kFormat.overflow)));
    const Ints sign = hn::And(hn::ShiftRight<kSignShift>(bits), all(kSign));
    return hn::Or(
        code, kFormat.has_negative_zero() ? sign : hn::IfThenZeroElse(hn::Eq(code, all(0)), sign));
  }
};

struct BFloat16Codec {
  using Code = std::uint16_t;

  static HWY_INLINE Mask is_zero(Ints code) { return hn::Eq(hn::And(code, all(0x7fff)), all(0)); }

  static HWY_INLINE Ints widen(Ints code) { return hn::ShiftLeft<16>(code); }

  static HWY_INLINE Ints narrow(Ints bits, Ints magnitude, Mask is_nan, Mask& beyond) {
    const Ints code = round_off<16>(magnitude);
    beyond = hn::Eq(code, all(kInfinity >> 16));
    return hn::Or(hn::IfThenElse(is_nan, all(kNaN >> 16), code),
                  hn::And(hn::ShiftRight<16>(bits), all(0x8000)));
  }
};

// Powers of two from 2^-127, with no sign, no zero and no infinity. PyTorch drops the sign.
struct E8M0Codec {
  using Code = std::uint8_t;
  static constexpr std::int32_t kLeast = 1 << (kMantissaBits - 1);
  static constexpr std::int32_t kNaNCode = 0xff;

  static HWY_INLINE Mask is_zero(Ints /*code*/) { return hn::FirstN(kInts, 0); }

  static HWY_INLINE Ints widen(Ints code) {
    return hn::IfThenElse(hn::Eq(code, all(kNaNCode)), all(kNaN),
                          hn::Max(hn::ShiftLeft<kMantissaBits>(code), all(kLeast)));
  }

  static HWY_INLINE Ints narrow(Ints bits, Ints magnitude, Mask /*is_nan*/, Mask& beyond) {
    // Ties round up, but for the least value itself, which is a subnormal float32.
    const Ints code =
        hn::IfThenElseZero(hn::Gt(magnitude, all(kLeast)),
                           hn::ShiftRight<kMantissaBits>(hn::Add(magnitude, all(kLeast))));
    const Mask negative = hn::And(hn::Lt(bits, all(0)), hn::Gt(magnitude, all(0)));
    beyond = hn::Or(hn::Eq(code, all(kNaNCode)), negative);
    return code;
  }
};

template <class Codec>
Losses widen_all(const void* in, float* out, std::size_t count) {
  const auto* codes = static_cast<const typename Codec::Code*>(in);
  const hn::Rebind<typename Codec::Code, IntTag> tag;
  for (std::size_t i = 0; i < count; i += hn::Lanes(kInts)) {
    const Ints bits = Codec::widen(hn::PromoteTo(kInts, hn::LoadU(tag, codes + i)));
    hn::StoreU(hn::BitCast(kFloats, bits), kFloats, out + i);
  }
  return {};
}

template <class Codec>
Losses narrow_all(const float* in, void* out, std::size_t count) {
  auto* codes = static_cast<typename Codec::Code*>(out);
  const hn::Rebind<typename Codec::Code, IntTag> tag;
  // Each lane counts for itself, since a true mask is -1.
  Ints overflowed = all(0);
  Ints underflowed = all(0);
  for (std::size_t i = 0; i < count; i += hn::Lanes(kInts)) {
    const Ints bits = hn::BitCast(kInts, hn::LoadU(kFloats, in + i));
    const Ints magnitude = hn::And(bits, all(kMagnitude));
    Mask beyond{};
    const Ints code = Codec::narrow(bits, hn::Min(magnitude, all(kInfinity)),
                                    hn::Gt(magnitude, all(kInfinity)), beyond);
    const Mask finite = hn::Lt(magnitude, all(kInfinity));
    overflowed = hn::Sub(overflowed, hn::VecFromMask(kInts, hn::And(beyond, finite)));
    const Mask vanished = hn::And(Codec::is_zero(code), hn::Gt(magnitude, all(0)));
    underflowed = hn::Sub(underflowed, hn::VecFromMask(kInts, vanished));
    hn::StoreU(hn::DemoteTo(tag, code), tag, codes + i);
  }
  const auto sum = [](Ints lanes) {
    return static_cast<std::uint64_t>(hn::GetLane(hn::SumOfLanes(kInts, lanes)));
  };
  return {.overflowed = sum(overflowed), .underflowed = sum(underflowed)};
}

// Halfway between the largest float32 and 2^128.
constexpr double kRoundsToInfinity = 0x1.ffffffp127;
// Halfway between zero and the least float32.
constexpr double kRoundsToZero = 0x1p-150;
constexpr double kDoubleInfinity = std::numeric_limits<double>::infinity();

// Highway's emulated targets saturate where the hardware gives infinity.
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128 || !HWY_HAVE_FLOAT64

Losses from_doubles(const void* in, float* out, std::size_t count) {
  Losses losses;
  for (std::size_t i = 0; i < count; ++i) {
    const double value = static_cast<const double*>(in)[i];
    losses.overflowed +=
        std::abs(value) >= kRoundsToInfinity && std::abs(value) < kDoubleInfinity ? 1 : 0;
    out[i] = static_cast<float>(value);
    losses.underflowed += value != 0 && std::abs(value) <= kRoundsToZero ? 1 : 0;
  }
  return losses;
}

Losses to_doubles(const float* in, void* out, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) static_cast<double*>(out)[i] = in[i];
  return {};
}

#else

using DoubleTag = hn::CappedTag<double, kFloatLanes>;
constexpr DoubleTag kDoubles;
constexpr hn::Rebind<float, DoubleTag> kHalfFloats;

Losses from_doubles(const void* in, float* out, std::size_t count) {
  Losses losses;
  for (std::size_t i = 0; i < count; i += hn::Lanes(kDoubles)) {
    const auto values = hn::LoadU(kDoubles, static_cast<const double*>(in) + i);
    const auto beyond = hn::And(hn::Ge(hn::Abs(values), hn::Set(kDoubles, kRoundsToInfinity)),
                                hn::Lt(hn::Abs(values), hn::Set(kDoubles, kDoubleInfinity)));
    const auto vanishes = hn::And(hn::Gt(hn::Abs(values), hn::Zero(kDoubles)),
                                  hn::Le(hn::Abs(values), hn::Set(kDoubles, kRoundsToZero)));
    losses.overflowed += hn::CountTrue(kDoubles, beyond);
    losses.underflowed += hn::CountTrue(kDoubles, vanishes);
    hn::StoreU(hn::DemoteTo(kHalfFloats, values), kHalfFloats, out + i);
  }
  return losses;
}

Losses to_doubles(const float* in, void* out, std::size_t count) {
  for (std::size_t i = 0; i < count; i += hn::Lanes(kDoubles)) {
    hn::StoreU(hn::PromoteTo(kDoubles, hn::LoadU(kHalfFloats, in + i)), kDoubles,
               static_cast<double*>(out) + i);
  }
  return {};
}

#endif

struct Loops {
  Losses (*to_float32)(const void*, float*, std::size_t);
  Losses (*from_float32)(const float*, void*, std::size_t);
};

template <class Codec>
constexpr Loops kLoops{widen_all<Codec>, narrow_all<Codec>};

Loops loops_for(DType dtype) {
  switch (dtype) {
    case DType::bfloat16:
      return kLoops<BFloat16Codec>;
    case DType::float16:
      return kLoops<SmallCodec<std::uint16_t, kFloat16>>;
    case DType::float8_e4m3fn:
      return kLoops<SmallCodec<std::uint8_t, kE4M3>>;
    case DType::float8_e5m2:
      return kLoops<SmallCodec<std::uint8_t, kE5M2>>;
    case DType::float8_e4m3fnuz:
      return kLoops<SmallCodec<std::uint8_t, kE4M3Fnuz>>;
    case DType::float8_e5m2fnuz:
      return kLoops<SmallCodec<std::uint8_t, kE5M2Fnuz>>;
    case DType::float8_e8m0fnu:
      return kLoops<E8M0Codec>;
    default:
      return {from_doubles, to_doubles};
  }
}

Losses to_float32(const void* in, DType from, float* out, std::size_t count) {
  return loops_for(from).to_float32(in, out, count);
}

Losses from_float32(const float* in, void* out, DType to, std::size_t count) {
  return loops_for(to).from_float32(in, out, count);
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(to_float32);
HWY_EXPORT(from_float32);

Losses floats_to_float32(const void* in, DType from, float* out, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(to_float32)(in, from, out, count);
}

Losses float32_to_floats(const float* in, void* out, DType to, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(from_float32)(in, out, to, count);
}

}  // namespace statedict::detail
#endif
