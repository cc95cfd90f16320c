#include "transfer/kernels/integers.hpp"

#include <limits>
#include <type_traits>
#include <utility>

#include "transfer/kernels/elements.hpp"

namespace statedict::detail {
namespace {

// Calls `action` with a zero of the C++ type that holds `dtype`.
template <class Action>
auto with_integer(DType dtype, Action action) {
  switch (dtype) {
    case DType::uint8:
      return action(std::uint8_t{});
    case DType::int8:
      return action(std::int8_t{});
    case DType::uint16:
      return action(std::uint16_t{});
    case DType::int16:
      return action(std::int16_t{});
    case DType::uint32:
      return action(std::uint32_t{});
    case DType::int32:
      return action(std::int32_t{});
    case DType::uint64:
      return action(std::uint64_t{});
    case DType::int64:
      return action(std::int64_t{});
    default:
      return action(bool{});
  }
}

template <class From, class To>
void widen(const void* in, void* out, std::size_t count) {
  // A stored bool may be any byte, which a C++ bool may not.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From>;
  for (std::size_t i = 0; i < count; ++i) {
    store_element(out, i, static_cast<To>(static_cast<From>(load_element<Stored>(in, i))));
  }
}

template <class To, class From>
bool fits(From value) {
  using Range = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<From>) {
    // The largest 64-bit integers are no doubles, but the powers of two above them are.
    constexpr From kEnd = 2 * static_cast<From>(std::uint64_t{1} << (Range::digits - 1));
    return value >= static_cast<From>(Range::min()) && value < kEnd &&
           static_cast<From>(static_cast<To>(value)) == value;
  } else {
    return std::cmp_greater_equal(value, +Range::min()) &&
           std::cmp_less_equal(value, +Range::max());
  }
}

template <class From, class To>
std::uint64_t narrow(const void* in, void* out, std::size_t count) {
  std::uint64_t inexact = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto value = load_element<From>(in, i);
    const bool exact = fits<To>(value);
    inexact += exact ? 0 : 1;
    store_element(out, i, exact ? static_cast<To>(value) : To{});
  }
  return inexact;
}

}  // namespace

void widen_integers(const void* in, DType from, void* out, DType to, std::size_t count) {
  with_integer(from, [&]<class From>(From /*zero*/) {
    if (to == DType::float32) return widen<From, float>(in, out, count);
    if (to == DType::float64) return widen<From, double>(in, out, count);
    return widen<From, std::int64_t>(in, out, count);
  });
}

std::uint64_t narrow_to_integers(const void* in, DType from, void* out, DType to,
                                 std::size_t count) {
  return with_integer(to, [&]<class To>(To /*zero*/) {
    if (from == DType::float64) return narrow<double, To>(in, out, count);
    if (from == DType::uint64) return narrow<std::uint64_t, To>(in, out, count);
    return narrow<std::int64_t, To>(in, out, count);
  });
}

}  // namespace statedict::detail
