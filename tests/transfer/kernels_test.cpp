#include "transfer/kernels.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "ops/kernels/scaling.hpp"
#include "support/files.hpp"
#include "tensor/dtype.hpp"

namespace statedict::detail {
namespace {

using RawBytes = std::vector<std::byte>;
constexpr std::byte kGuard{0xa5};

// Runs each test on every SIMD target that this CPU has.
class Kernels : public testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

// A target that the kernels are not compiled for runs the baseline's code.
INSTANTIATE_TEST_SUITE_P(Targets, Kernels, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

// One pair of dtypes from tests/fixtures/conversions.py.
struct Conversion {
  std::string name;
  DType from;
  DType to;
  Losses losses;
  RawBytes input;
  RawBytes expected;
  RawBytes skip;

  [[nodiscard]] std::size_t count() const { return input.size() / element_size(from); }
};

template <class Check>
void for_each_conversion(Check check) {
  const auto read = [](const std::string& name) {
    return test::read_file(test::fixture("conversions/" + name));
  };
  std::ifstream lines(test::fixture("conversions/losses"));
  std::string from;
  std::string to;
  Losses losses;
  std::size_t pairs = 0;
  for (; lines >> from >> to >> losses.overflowed >> losses.inexact >> losses.underflowed;
       ++pairs) {
    const std::string name = std::string(from).append(".").append(to);
    check(Conversion{name, parse_dtype(from).value_or(DType::bits8),
                     parse_dtype(to).value_or(DType::bits8), losses, read(from), read(name),
                     read(name + ".skip")});
  }
  EXPECT_EQ(pairs, 18 * 21 + 3 * 3);
}

// Widening is itself held to PyTorch's result for every input, so it can tell what is a NaN.
bool is_nan(const std::byte* value, DType dtype) {
  double wide = 0;
  convert(value, dtype, &wide, DType::float64, 1);
  return std::isnan(wide);
}

testing::AssertionResult matches(const Conversion& c, const std::byte* result, std::size_t first,
                                 std::size_t count) {
  const DType part = component_type(c.to);
  const std::size_t size = element_size(part);
  const std::size_t parts = element_size(c.to) / size;
  const std::byte* expected = c.expected.data() + first * parts * size;
  const std::byte* skip = c.skip.data() + first * parts;
  if (std::memcmp(result, expected, count * parts * size) == 0) return testing::AssertionSuccess();
  for (std::size_t i = 0; i < count * parts; ++i) {
    if (skip[i] == std::byte{2} || std::memcmp(result + i * size, expected + i * size, size) == 0) {
      continue;
    }
    if (skip[i] == std::byte{1} && is_nan(result + i * size, part)) continue;
    return testing::AssertionFailure() << c.name << " differs at element " << first + i / parts;
  }
  return testing::AssertionSuccess();
}

TEST_P(Kernels, ConvertsEveryPairAsPyTorchDoes) {
  for_each_conversion([](const Conversion& c) {
    RawBytes result(c.expected.size());
    const Losses losses = convert(c.input.data(), c.from, result.data(), c.to, c.count());
    EXPECT_TRUE(matches(c, result.data(), 0, c.count()));
    EXPECT_EQ(losses.overflowed, c.losses.overflowed) << c.name;
    EXPECT_EQ(losses.inexact, c.losses.inexact) << c.name;
    EXPECT_EQ(losses.underflowed, c.losses.underflowed) << c.name;
  });
}

TEST_P(Kernels, ConvertsOddCountsAtAnyAddress) {
  std::mt19937 random(1);
  for_each_conversion([&](const Conversion& c) {
    for (const std::size_t wanted : {0, 1, 15, 17, 1024, 1025, 2100}) {
      const std::size_t count = std::min(wanted, c.count());
      const std::size_t first = random() % (c.count() - count + 1);
      const std::size_t in_shift = random() % 3;
      const std::size_t out_shift = 8 + random() % 3;
      RawBytes input(in_shift + count * element_size(c.from));
      std::copy_n(c.input.data() + first * element_size(c.from), input.size() - in_shift,
                  input.data() + in_shift);
      RawBytes result(out_shift + count * element_size(c.to) + 1, kGuard);

      const Losses losses =
          convert(input.data() + in_shift, c.from, &result[out_shift], c.to, count);
      EXPECT_TRUE(matches(c, &result[out_shift], first, count));
      EXPECT_EQ(result[out_shift - 1], kGuard) << c.name;
      EXPECT_EQ(result.back(), kGuard) << c.name;
      const std::byte* skip = c.skip.data() + first;
      EXPECT_EQ(losses.inexact, std::count(skip, skip + count, std::byte{2})) << c.name;
    }
  });
}

TEST_P(Kernels, ReadsAnyBoolByteAsTrue) {
  const std::array<std::uint8_t, 4> stored{0, 1, 2, 255};
  std::array<std::uint8_t, 4> bools{};
  std::array<float, 4> floats{};
  convert(stored.data(), DType::bool_, bools.data(), DType::bool_, 4);
  convert(stored.data(), DType::bool_, floats.data(), DType::float32, 4);
  EXPECT_EQ(bools, (std::array<std::uint8_t, 4>{0, 1, 1, 1}));
  EXPECT_EQ(floats, (std::array<float, 4>{0, 1, 1, 1}));
}

struct Pitches {
  std::size_t rows, columns, in_stride, out_stride, out_shift;
};

// `out_shift` is the destination's distance in bytes from the start of a cache line.
void expect_transposes(const Pitches& l, std::size_t size, std::mt19937& random) {
  RawBytes input(1 + ((l.rows - 1) * l.in_stride + l.columns) * size);
  for (std::byte& byte : input) byte = static_cast<std::byte>(random());
  RawBytes result(l.columns * l.out_stride * size + 128, kGuard);
  RawBytes expected = result;
  const std::size_t start = 64 - reinterpret_cast<std::uintptr_t>(result.data()) % 64 + l.out_shift;
  for (std::size_t r = 0; r < l.rows; ++r) {
    for (std::size_t c = 0; c < l.columns; ++c) {
      std::memcpy(&expected[start + (c * l.out_stride + r) * size],
                  &input[1 + (r * l.in_stride + c) * size], size);
    }
  }
  transpose_block(&input[1], l.in_stride, &result[start], l.out_stride, l.rows, l.columns, size);
  EXPECT_EQ(std::memcmp(result.data(), expected.data(), result.size()), 0)
      << l.rows << " x " << l.columns << " of " << size << " bytes, shifted by " << l.out_shift;
}

TEST_P(Kernels, TransposesAndWritesNothingElse) {
  std::mt19937 random(2);
  for (const std::size_t size : {1, 2, 4, 8, 16}) {
    for (int i = 0; i < 40; ++i) {
      const std::size_t rows = 1 + random() % (200 / size);
      const std::size_t columns = 1 + random() % (200 / size);
      const std::size_t out_stride = i % 2 == 0 ? 256 : rows + random() % 3;
      const std::size_t shift = i % 4 == 0 ? random() % 4 * 16 : random() % 64;
      expect_transposes({rows, columns, columns + random() % 3, out_stride, shift}, size, random);
    }
    // Destinations this wide are stored past the cache.
    for (const std::size_t shift : {0, 16, 48, 3}) {
      expect_transposes({200 / size + 1, 131, 256, 16384 / size, shift}, size, random);
    }
    // A source this wide is read in bands.
    expect_transposes({300 / size + 3, 131, 16384, 300 / size + 5, 3}, size, random);
  }
}

TEST_P(Kernels, CopiesPastTheCacheAndWritesNothingElse) {
  std::mt19937 random(3);
  RawBytes input(700);
  for (std::byte& byte : input) byte = static_cast<std::byte>(random());
  for (std::size_t size = 0; size < 600; size += 1 + random() % 7) {
    const std::size_t from = random() % 64, to = random() % 64;
    RawBytes result(input.size(), kGuard), expected = result;
    std::copy_n(&input[from], size, &expected[to]);
    copy_past_cache(&input[from], &result[to], size);
    ASSERT_TRUE(result == expected) << size;
  }
}

TEST_P(Kernels, RescalesWithAnyNumberOfGroups) {
  std::mt19937 random(4);
  for (std::size_t group_count = 1; group_count < 130; ++group_count) {
    const std::size_t count = random() % 500;
    std::vector<float> zeros(group_count), scales(group_count), table(group_count * kSmallCodes);
    for (float& zero : zeros) zero = static_cast<float>(random() % 17);
    for (float& scale : scales) scale = std::normal_distribution<float>()(random);
    std::vector<std::uint8_t> codes(count);
    std::vector<std::int32_t> groups(count);
    std::vector<float> result(count), expected(count);
    for (std::size_t i = 0; i < count; ++i) {
      codes[i] = random() % kSmallCodes;
      groups[i] = static_cast<std::int32_t>(random() % group_count);
      expected[i] = (static_cast<float>(codes[i]) - zeros[groups[i]]) * scales[groups[i]];
    }
    rescale_small_codes(codes.data(), result.data(), count, groups.data(), zeros.data(),
                        scales.data(), group_count, table.data());
    ASSERT_TRUE(result == expected) << group_count;
  }
}

template <class T>
std::vector<T> decoded(std::vector<T> words, DType dtype, Encoding encoding) {
  decode(words.data(), dtype, encoding, words.size() * sizeof(T) / element_size(dtype));
  return words;
}

TEST(Decode, SwapsTheBytesOfEachPart) {
  using U16 = std::vector<std::uint16_t>;
  using U32 = std::vector<std::uint32_t>;
  using U64 = std::vector<std::uint64_t>;
  const Encoding big{.big_endian = true};
  EXPECT_EQ(decoded(U16{0x0102, 0x0304}, DType::bfloat16, big), (U16{0x0201, 0x0403}));
  EXPECT_EQ(decoded(U16{0x0102, 0x0304}, DType::int8, big), (U16{0x0102, 0x0304}));
  EXPECT_EQ(decoded(U32{0x01020304, 5}, DType::complex64, big), (U32{0x04030201, 0x05000000}));
  EXPECT_EQ(decoded(U64{0x0102030405060708}, DType::int64, big), U64{0x0807060504030201});
  EXPECT_EQ(decoded(U16{0x003c}, DType::float16, {.big_endian = true, .negated = true}),
            U16{0xbc00});
}

TEST(Decode, ConjugatesAndNegates) {
  using F = std::vector<float>;
  using I = std::vector<std::int32_t>;
  using U8 = std::vector<std::uint8_t>;
  const Encoding conjugated{.conjugated = true};
  const Encoding negated{.negated = true};
  EXPECT_EQ(decoded(F{1, 2, 3, -4}, DType::complex64, conjugated), (F{1, -2, 3, 4}));
  EXPECT_EQ(decoded(F{1, 2}, DType::complex64, negated), (F{-1, -2}));
  EXPECT_EQ(decoded(F{1, 2}, DType::complex64, {.conjugated = true, .negated = true}), (F{-1, 2}));
  EXPECT_EQ(decoded(F{1, -2}, DType::float32, conjugated), (F{1, -2}));
  EXPECT_EQ(decoded(F{1, -2}, DType::float32, negated), (F{-1, 2}));
  EXPECT_EQ(decoded(I{0, 5, INT32_MIN}, DType::int32, negated), (I{0, -5, INT32_MIN}));
  EXPECT_EQ(decoded(U8{0, 0x80, 0x40}, DType::float8_e4m3fnuz, negated), (U8{0, 0x80, 0xc0}));
}

}  // namespace
}  // namespace statedict::detail
