// Small integer codes that are packed into wider words, and what they stand for.
#pragma once

#include <vector>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// Takes each row of `words` as a stream of bits, the lowest first, and cuts `columns` codes of 1
/// to 8 bits from it. With `high_first`, a byte's high nibble comes before its low one. The result
/// is uint8. Throws `ErrorKind::mismatch` unless a row has just the words that its codes need.
LazyTensor unpack_codes(const LazyTensor& words, int bits, std::int64_t columns,
                        bool high_first = false);

/// The float32 value of each uint8 code in `table`, which has one for each code that can occur.
LazyTensor look_up(const LazyTensor& codes, const LazyTensor& table);

/// Tables for `look_up`: the 16 values of a 4-bit float, and the 256 of an 8-bit dtype.
LazyTensor float4_table();
/// Of floats with a sign, `mantissa` bits below the exponent, and no infinity or NaN.
LazyTensor small_float_table(int bits, int mantissa);
LazyTensor byte_table(DType dtype);
LazyTensor float_tensor(const std::vector<float>& values);

}  // namespace statedict::detail
