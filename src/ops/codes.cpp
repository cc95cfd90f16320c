#include "ops/codes.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/channels.hpp"
#include "ops/kernels/scaling.hpp"
#include "tensor/derived.hpp"
#include "tensor/views.hpp"
#include "transfer/kernels.hpp"

namespace statedict::detail {
namespace {

struct CodeStream {
  int bits;
  bool high_first;

  // The `count` codes from bit `at` of `bytes` on.
  void unpack(const std::uint8_t* bytes, std::int64_t at, std::int64_t count,
              std::uint8_t* out) const {
    if (bits == 8) return void(std::copy_n(bytes + at / 8, count, out));
    while (count > 0) {
      std::int64_t done = 1;
      if (bits == 4 && at % 8 == 0 && count >= 2) {
        split_nibbles(bytes + at / 8, count / 2, high_first, out);
        done = count / 2 * 2;
      } else {
        const std::int64_t shift = high_first ? 4 - at % 8 : at % 8;
        const unsigned next = shift + bits > 8 ? bytes[at / 8 + 1] : 0;
        *out = (bytes[at / 8] | next << 8) >> shift & ((1U << bits) - 1);
      }
      at += done * bits;
      out += done;
      count -= done;
    }
  }
};

}  // namespace

LazyTensor unpack_codes(const LazyTensor& words, int bits, std::int64_t columns, bool high_first) {
  const auto word_bits = static_cast<std::int64_t>(8 * element_size(words.dtype));
  if (words.shape.empty() || bits < 1 || bits > 8 || columns < 0 || columns > kMaxElements ||
      words.shape.back() != (columns * bits + word_bits - 1) / word_bits) {
    fail(ErrorKind::mismatch, "{} {} does not hold rows of {} codes of {} bits",
         to_string(words.dtype), shape_text(words.shape), columns, bits);
  }
  const auto kernel = [=, row_bits = words.shape.back() * word_bits](
                          KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    const auto bit_of = [&](std::int64_t code) {
      return code / columns * row_bits + code % columns * bits;
    };
    const std::int64_t begin = bit_of(first) / word_bits;
    const std::int64_t end = (bit_of(first + count - 1) + bits - 1) / word_bits + 1;
    const auto* bytes =
        static_cast<const std::uint8_t*>(in.read(0, begin, end - begin, in[0].dtype));
    for_each_run(
        first, count, columns, kMaxElements, [&](std::int64_t, std::int64_t from, std::int64_t to) {
          CodeStream{bits, high_first}.unpack(bytes, bit_of(first + from) - begin * word_bits,
                                              to - from, static_cast<std::uint8_t*>(out) + from);
        });
  };
  Dims shape = words.shape;
  shape.back() = columns;
  return derived_tensor(DType::uint8, std::move(shape),
                        {fmt::format("unpack {} {} {}", bits, columns, high_first),
                         {std::make_shared<LazyTensor>(words)},
                         kernel});
}

LazyTensor look_up(const LazyTensor& codes, const LazyTensor& table) {
  const auto kernel = [](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    std::array<float, 256> values{};
    in.read_into(1, 0, std::min<std::int64_t>(in[1].numel(), values.size()), DType::float32,
                 values.data());
    std::ranges::transform(in.read<std::uint8_t>(0, first, count), static_cast<float*>(out),
                           [&](std::uint8_t code) { return values[code]; });
  };
  return derived_tensor(DType::float32, codes.shape,
                        {"look up",
                         {std::make_shared<LazyTensor>(codes), std::make_shared<LazyTensor>(table)},
                         kernel});
}

LazyTensor small_float_table(int bits, int mantissa) {
  const int half = 1 << (bits - 1);
  const int bias = (half >> (mantissa + 1)) - 1;
  std::vector<float> values(std::size_t{1} << bits);
  for (int code = 0; code < half; ++code) {
    const int exponent = code >> mantissa;
    const int digits = code % (1 << mantissa) + (exponent > 0 ? 1 << mantissa : 0);
    values[code] = std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - bias - mantissa);
    values[code + half] = -values[code];
  }
  return float_tensor(values);
}

LazyTensor float4_table() {
  static const LazyTensor table = small_float_table(4, 1);
  return table;
}

LazyTensor byte_table(DType dtype) {
  std::array<std::uint8_t, 256> bytes{};
  std::iota(bytes.begin(), bytes.end(), 0);
  std::vector<float> values(bytes.size());
  convert(bytes.data(), dtype, values.data(), DType::float32, bytes.size());
  return float_tensor(values);
}

LazyTensor float_tensor(const std::vector<float>& values) {
  Tensor tensor(DType::float32, {std::ssize(values)});
  std::ranges::copy(values, tensor.values<float>().begin());
  return lazy_tensor(TensorView(std::move(tensor)));
}

}  // namespace statedict::detail
