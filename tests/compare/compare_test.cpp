#include "statedict/compare.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest-spi.h>

#include <cmath>
#include <limits>
#include <list>
#include <random>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/seeds.hpp"
#include "support/tensors.hpp"

namespace statedict {
namespace {

using test::fixture;
using test::iota;
using test::tensor_of;
using testing::AllOf;
using testing::HasSubstr;
using Kind = Difference::Kind;
using Diagnosis = Difference::Diagnosis;
using Floats = std::vector<float>;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Tensor noise(Shape shape) {
  Tensor tensor(DType::float32, std::move(shape));
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (float& value : tensor.values<float>()) value = normal(random);
  return tensor;
}

Tensor mapped(Tensor tensor, float (*function)(float)) {
  for (float& value : tensor.values<float>()) value = function(value);
  return tensor;
}

template <class A, class B>
Difference only(const A& actual, const B& expected, const CompareOptions& options = {}) {
  const Comparison result = compare(actual, expected, options);
  EXPECT_EQ(result.values.size(), 1U);
  return result.values.at(0);
}

// "name" for each value that is close, and "name!" for each other.
std::string verdicts(const Comparison& result) {
  std::string text;
  for (const Difference& value : result.values) {
    text += (text.empty() ? "" : " ") + value.name + (value.kind == Kind::none ? "" : "!");
  }
  return text;
}

TEST(Allclose, AgreesWithPyTorch) {
  const std::vector<Tolerance> settings = {{}, {.equal_nan = true}, {0.4, 0}, {0, 0}};
  const Checkpoint file = open(fixture("compare/allclose.pt"));
  ASSERT_GT(file.keys().size(), 200U);
  for (const std::string& key : file.keys()) {
    const auto a = file[key]["a"].as<Tensor>();
    const auto b = file[key]["b"].as<Tensor>();
    const auto close = file[key]["close"].as<std::vector<bool>>();
    for (std::size_t i = 0; i < settings.size(); ++i) {
      EXPECT_EQ(allclose(a, b, settings[i]), close[i]) << a << '\n' << b << "\nsetting " << i;
    }
  }
}

TEST(Allclose, TakesRangesAndMixedTypes) {
  const Tensor matrix = iota({2, 3});
  EXPECT_TRUE(allclose(std::list<int>{0, 1, 2, 3, 4, 5}, matrix));
  EXPECT_TRUE(allclose(TensorView(matrix), {0, 1, 2, 3, 4, 5}));
  EXPECT_TRUE(allclose(Floats{2, 2}, 2.0));
  EXPECT_FALSE(allclose(Floats{0, 1, 2, 3, 4, 6}, matrix));
  EXPECT_FALSE(allclose(Floats{0, 1}, matrix));
  EXPECT_FALSE(allclose(iota({3, 2}), matrix));
  EXPECT_FALSE(allclose(iota({6}), matrix));
  EXPECT_FALSE(allclose(Floats{}, 2.0));
  EXPECT_ERROR(allclose(matrix, matrix, {.rtol = -1}), invalid_argument, "rtol is -1");
  EXPECT_ERROR(compare(matrix, matrix, {.atol = kNaN}), invalid_argument, "atol is nan");
}

TEST(Compare, CountsAndLocatesAsAPlainLoopDoes) {
  test::for_each_seed([](std::mt19937_64& random) {
    const std::size_t size = 1 + random() % 3999;
    Floats actual(size + 3000), expected(size + 3000);
    std::uint64_t mismatches = 0;
    Difference::Extreme absolute, relative;
    for (std::int64_t i = 0; i < std::ssize(actual); ++i) {
      expected[i] = random() % 3000 == 0 ? kInfinity : static_cast<float>(random() % 99 + 1);
      actual[i] = expected[i] + (random() % 50 == 0 ? static_cast<float>(random() % 9) : 0);
      if (actual[i] == expected[i]) continue;
      const double error = actual[i] - expected[i];
      mismatches += error > 1 + 0.125 * expected[i];
      if (error > absolute.error) absolute = {error, {i}};
      if (error / expected[i] > relative.error) relative = {error / expected[i], {i}};
    }
    const Difference found = only(actual, expected, {.rtol = 0.125, .atol = 1});
    ASSERT_TRUE(found.mismatches == mismatches);
    ASSERT_TRUE(found.absolute.error == absolute.error && found.absolute.index == absolute.index);
    ASSERT_TRUE(found.relative.error == relative.error && found.relative.index == relative.index);
  });
}

// Half precision has a quicker way through blocks that hold no mismatch and no new peak.
TEST(Compare, GivesForHalvesWhatItGivesForTheirDoubles) {
  test::for_each_seed([](std::mt19937_64& random) {
    const DType dtype = random() % 2 == 0 ? DType::bfloat16 : DType::float16;
    const Tensor expected = noise({30'000}).to(dtype);
    Tensor actual = noise({30'000}).to(dtype);
    auto* const bits = reinterpret_cast<std::uint16_t*>(actual.data());
    for (std::int64_t i = 0; i < actual.numel(); ++i) bits[i] += random() % 2;
    for (std::size_t rare = random() % 4; rare > 0; --rare) bits[random() % 30'000] += random() % 6;
    const CompareOptions options{.rtol = dtype == DType::float16 ? 0x1p-9 : 0x1p-6, .atol = 1e-7};
    const Difference quick = only(actual, expected, options);
    const Difference plain = only(actual.to(DType::float64), expected.to(DType::float64), options);
    ASSERT_TRUE(quick.mismatches == plain.mismatches);
    ASSERT_TRUE(quick.absolute.index == plain.absolute.index);
    ASSERT_TRUE(quick.relative.index == plain.relative.index);
    ASSERT_NEAR(quick.error / plain.error, 1, 1e-5);
  });
}

TEST(Compare, GivesOneResultOnAnyNumberOfThreads) {
  Tensor expected(DType::float32, {5, 1 << 20});
  std::ranges::fill(expected.values<float>(), 1.0F);
  Tensor actual = expected;
  for (const int at : {4 << 20, (2 << 20) + 7, 3 << 20}) actual.values<float>()[at] = 1.5F;
  const Difference one = only(actual, expected, {.threads = 1});
  EXPECT_EQ(one.mismatches, 3U);
  EXPECT_EQ(one.absolute.index, (Shape{2, 7}));
  EXPECT_EQ(compare(actual, expected, {.threads = 3}).text(), compare(actual, expected).text());
  EXPECT_EQ(only(actual, expected, {.threads = 3}).relative.index, (Shape{2, 7}));
}

TEST(Compare, KeepsWideIntegersExact) {
  constexpr std::int64_t kBig = (std::int64_t{1} << 60) + 1;
  using Signed = std::vector<std::int64_t>;
  using Unsigned = std::vector<std::uint64_t>;
  const Difference off = only(Signed{0, kBig}, Signed{0, kBig - 1});
  EXPECT_EQ(off.absolute.error, 1);
  EXPECT_EQ(off.absolute.actual, "1152921504606846977");
  EXPECT_TRUE(compare(Signed{kBig}, Unsigned{kBig}));
  EXPECT_FALSE(compare(Signed{-1}, Unsigned{~0ULL}));
  EXPECT_FALSE(compare(Unsigned{~0ULL}, Unsigned{~0ULL - 1}));
  EXPECT_FALSE(compare(Signed{kBig}, std::vector<double>{0x1p60}, {.rtol = 0, .atol = 0}));
}

TEST(Compare, ComparesOpaqueTypesByTheirBits) {
  const Tensor zeros(DType::bits16, {3});
  Tensor other(DType::bits16, {3});
  EXPECT_TRUE(compare(other, zeros));
  static_cast<std::uint16_t*>(other.data())[2] = 0x100;
  const Difference found = only(other, zeros, {.atol = 1e9});
  EXPECT_EQ(found.mismatches, 1U);
  EXPECT_EQ(found.absolute.actual, "0x100");
  EXPECT_EQ(only(zeros, Tensor(DType::int16, {3})).kind, Kind::type);
}

TEST(Compare, DiagnosesTheUsualSlips) {
  const Tensor x = noise({40, 40});
  const auto expect = [](const Difference& found, Diagnosis diagnosis, const std::string& words) {
    EXPECT_EQ(found.diagnosis, diagnosis) << words;
    EXPECT_THAT(found.explanation, HasSubstr(words));
  };
  const auto of = [&](float (*slip)(float)) { return only(mapped(x, slip), x); };
  expect(of([](float v) { return v * 0.125F; }), Diagnosis::scaled, "expected * 0.125");
  expect(of([](float v) { return -v; }), Diagnosis::scaled, "expected * -1");
  expect(of([](float v) { return v - 0.5F; }), Diagnosis::shifted, "expected - 0.5");
  expect(of([](float v) { return 2 * v + 3; }), Diagnosis::scaled, "expected * 2 + 3");
  expect(of([](float) { return 0.0F; }), Diagnosis::zeros, "actual is all zeros");
  expect(only(x, Tensor(DType::float32, {40, 40})), Diagnosis::zeros, "expected is all zeros");
  expect(of([](float v) { return std::max(v, 0.0F); }), Diagnosis::rectified, "too many");
  expect(only(Floats{kNaN, kInfinity, 1}, Floats{1, 1, 1}), Diagnosis::nan,
         "NaN in 1 place and infinity in 1 place; the rest is close");
  expect(only(x.to(DType::float16).to(DType::float32), x), Diagnosis::rounding,
         "actual has the precision of float16");
  expect(only(x, x.to(DType::bfloat16), {.rtol = 1e-6}), Diagnosis::rounding,
         "expected has the precision of bfloat16");
  expect(only(transposed(x), x), Diagnosis::transposed, "is expected.transpose(0, 1)");
  expect(only(shaped(x, {16, 100}), x), Diagnosis::reshaped, "same order");

  const Tensor images = noise({1, 3, 4, 5});
  const auto nhwc = permuted(images, {0, 2, 3, 1});
  EXPECT_EQ(only(nhwc, images).kind, Kind::shape);
  expect(only(nhwc, images), Diagnosis::permuted, "is expected.permute(0, 2, 3, 1), as NHWC");
  expect(only(detail::describe(nhwc).as<Floats>(), images), Diagnosis::permuted,
         "has the element order of expected.permute(0, 2, 3, 1)");
}

TEST(Compare, OffersNoDiagnosisThatDoesNotFit) {
  const Tensor x = noise({40, 40});
  Tensor nearly_transposed = detail::describe(transposed(x)).as<Tensor>();
  std::swap(nearly_transposed.values<float>()[1598], nearly_transposed.values<float>()[1599]);
  Tensor nearly_scaled = mapped(x, [](float v) { return 2 * v; });
  nearly_scaled.values<float>()[9] += 0.01F;
  for (const Tensor& actual : {nearly_transposed, nearly_scaled,
                               mapped(x, [](float v) { return v + 1e-4F * std::sin(99 * v); })}) {
    const Difference found = only(actual, x);
    EXPECT_EQ(found.kind, Kind::values);
    EXPECT_EQ(found.explanation, "");
  }
}

TEST(Compare, CountsNamesOnOneSideAndPlainValues) {
  const Tensor w = iota({2});
  const Comparison result =
      compare({{"w", w}, {"epoch", 4}, {"steps", 7}, {"mode", "a"}, {"kind", w}, {"extra", w}},
              {{"w", w.to(DType::float16)},
               {"epoch", 5},
               {"steps", iota({}, 7, DType::int64)},
               {"mode", "a"},
               {"kind", "w"},
               {"lost", w}});
  EXPECT_FALSE(result);
  EXPECT_EQ(verdicts(result), "w epoch! steps mode kind! lost! extra!");
  EXPECT_EQ(result.text(),
            "4 differences in 7 names\n"
            "  epoch: 4, expected 5\n"
            "  kind: float32 [2], expected 'w'\n"
            "  lost: only in expected: float32 [2]\n"
            "  extra: only in actual: float32 [2]");
  EXPECT_THAT(result.text(1), testing::EndsWith("expected 5\n  and 3 more"));
}

TEST(Compare, FiltersAndRenames) {
  const Tensor one = iota({2}, 1);
  const Tensor two = iota({2}, 2);
  const Dict ours{{"conv", one}, {"head", two}};
  const Dict theirs{{"model", {{"block", one}, {"head", one}}}};
  const auto run = [&](CompareOptions options) {
    options.top_level_key = "model";
    return verdicts(compare(ours, theirs, options));
  };
  EXPECT_EQ(run({}), "block! head! conv!");
  EXPECT_EQ(run({.remap = {{"conv", "block"}}}), "block head!");
  EXPECT_EQ(run({.remap = {{"block", "conv"}}}), "block! head! conv!");
  EXPECT_EQ(run({.include = {"conv"}, .remap = {{"conv", "block"}}}), "block");
  EXPECT_EQ(run({.exclude = {"conv"}, .remap = {{"conv", "block"}}}), "head!");
  EXPECT_TRUE(compare({{"a", one}, {"b", two}}, {{"a", two}, {"b", one}},
                      {.remap = {{"a", "c"}, {"b", "a"}, {"c", "b"}}}));
  EXPECT_ERROR(compare(ours, theirs, {.top_level_key = "ema"}), not_found, "no key 'ema'");
}

TEST(Compare, NeverPassesForNothing) {
  const Dict model{{"w", iota({2})}};
  const Dict unloaded{{"w", Tensor()}};
  EXPECT_FALSE(compare(Checkpoint(), Checkpoint()));
  EXPECT_FALSE(compare(unloaded, unloaded));
  EXPECT_FALSE(allclose(unloaded, unloaded));
  EXPECT_FALSE(compare(Floats(), Floats()));
  EXPECT_FALSE(Comparison());
  const Comparison filtered = compare(model, model, {.include = {"typo"}});
  EXPECT_FALSE(filtered);
  EXPECT_EQ(filtered.text(), "nothing was compared");
}

TEST(Compare, OpensPaths) {
  const std::filesystem::path path = fixture("compare/convnet.pt");
  EXPECT_TRUE(compare(path.string(), path));
  EXPECT_ERROR(compare("absent.pt", "absent.pt"), io, "absent.pt");
}

TEST(Compare, PrintsInsideAnAssertion) {
  EXPECT_NONFATAL_FAILURE(EXPECT_TRUE(compare(Floats{1, 2, 9}, tensor_of(Floats{1, 2, 3}))),
                          "largest absolute error 6 at [2]: 9, expected 3");
  EXPECT_THAT(testing::PrintToString(compare(Floats{1.000001F}, Floats{1})),
              AllOf(HasSubstr("all close"), HasSubstr("9.54e-07")));
}

}  // namespace
}  // namespace statedict
