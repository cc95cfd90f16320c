#include "statedict/trace.hpp"

#include <gmock/gmock.h>

#include <tuple>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace statedict {
namespace {

using test::fixture;
using testing::ElementsAre;
using testing::HasSubstr;

Tensor nudged(Tensor tensor, float amount) {
  tensor.values<float>()[0] += amount;
  return tensor;
}

class Awkward : public testing::Test {
 protected:
  Trace trace{fixture("compare/awkward.pt")};
};

TEST_F(Awkward, GivesArgumentsAndParts) {
  EXPECT_EQ(trace.input().shape(), (Shape{2, 3, 4}));
  EXPECT_EQ(trace.input<std::vector<double>>("lstm").size(), 24U);
  EXPECT_EQ(trace.input<float>("", "scale"), 2.5F);
  EXPECT_THAT(trace.input<std::vector<int>>("", "ids"), ElementsAre(30000, 30001));
  EXPECT_THAT(trace.input<Checkpoint>().keys(), ElementsAre("x", "scale", "ids"));
  EXPECT_EQ(trace.output("lstm").shape(), (Shape{2, 3, 5}));
  EXPECT_EQ(trace.output("lstm", "1.0").shape(), (Shape{1, 2, 5}));
  EXPECT_ERROR(trace.input("", "mask"), not_found, "no key 'mask'", "x, scale, ids");
  EXPECT_ERROR(trace.check("lsmt", Tensor()), not_found, "awkward.pt", "did you mean lstm?");
  EXPECT_ERROR(Trace(fixture("compare/convnet.pt")), unsupported, "statedict.record");
}

TEST_F(Awkward, TakesTheCallsOfAReusedLayerInTurn) {
  const Tensor first = trace.output("tanh");
  const Tensor second = trace.output("tanh#2");
  for (int pass = 0; pass < 2; ++pass) {
    EXPECT_TRUE(trace.check("tanh", first));
    EXPECT_TRUE(trace.check("tanh", second));
  }
  EXPECT_TRUE(trace.report());
  EXPECT_FALSE(trace.check("tanh#2", first));
  EXPECT_TRUE(trace.check("tanh#2", second));
  EXPECT_TRUE(trace.check("tanh#1", first));
  EXPECT_EQ(trace.report().first_bad, "tanh#2");
}

TEST_F(Awkward, ChecksNestedOutputsPartByPart) {
  const Tensor y = trace.output("lstm");
  const Tensor h = trace.output("lstm", "1.0");
  EXPECT_TRUE(trace.check("lstm:output.1.0", h));
  EXPECT_FALSE(trace.check("lstm", std::tuple(y, std::pair(h, h))));
  EXPECT_EQ(trace.report().first_bad, "lstm:output.1.1");
  EXPECT_TRUE(trace.check("", {{"ids", std::vector<float>{30000, 30001}}}));
  EXPECT_FALSE(trace.check("", {{"ids", std::vector<float>{30000, 30002}}}));
  EXPECT_FALSE(trace.check("", {{"absent", y}}));
  EXPECT_FALSE(trace.check("", Dict()));
}

TEST_F(Awkward, ScalesItsToleranceToTheLayer) {
  EXPECT_TRUE(trace.check("masked", nudged(trace.output("masked"), 1e-5F)));
  EXPECT_FALSE(trace.check("masked", nudged(trace.output("masked"), 1e-2F)));
  // Most of its elements are tiny, but the error of each follows that of the input.
  Tensor gelu = trace.output("gelu");
  for (float& value : gelu.values<float>()) value += 1e-6F;
  EXPECT_TRUE(trace.check("gelu", gelu));
  EXPECT_FALSE(trace.check("tiny", nudged(trace.output("tiny"), 1e-10F)));
  EXPECT_TRUE(trace.check("tiny", nudged(trace.output("tiny"), 1e-10F), Tolerance{.atol = 1e-9}));
}

TEST_F(Awkward, ReportsInExecutionOrder) {
  EXPECT_FALSE(trace.report());
  EXPECT_THAT(trace.report().text(), HasSubstr("nothing was checked"));
  trace.check("", Tensor(DType::float32, {2, 3, 5}));
  trace.check("tanh", Tensor(DType::float32, {2, 3, 5}));
  trace.check("lstm", trace.output("lstm"));
  const TraceReport report = trace.report();
  EXPECT_FALSE(report);
  EXPECT_THAT(report.unchecked, ElementsAre("tanh#2", "masked", "tiny", "gelu"));
  EXPECT_THAT(report.text(), testing::StartsWith("first bad: tanh: 30 of 30 elements differ"));
  EXPECT_THAT(report.text(), HasSubstr("last good: lstm\n\n"
                                       "layer      error  1e-8      1e-4         1\n"
                                       "lstm     0.0e+00  ························\n"
                                       "tanh     1.0e+00  ████████████████████████  <- first bad\n"
                                       "(model)  1.0e+00  ████████████████████████  bad\n"));
  EXPECT_THAT(report.text(), HasSubstr("all zeros"));
}

TEST(Trace, TakesMergedAxesNoneAndTheValueOfAnotherLayer) {
  const Tensor conv = test::iota({1, 2, 6});
  Tensor normed = test::iota({1, 2, 6}, 1);
  for (float& value : normed.values<float>()) value = 1 / value;
  Trace trace(snapshot(
      {{"conv:input",
        Dict{{"x", conv},
             {"mask", open(std::span(reinterpret_cast<const std::byte*>("\x80\x02N."), 4))}}},
       {"conv:output", conv},
       {"bn1:output", normed}}));
  EXPECT_FALSE(trace.input<std::optional<std::vector<float>>>("conv", "mask"));
  EXPECT_EQ(trace.input<std::optional<std::vector<float>>>("conv", "x"), test::floats(conv));
  EXPECT_TRUE(trace.check("conv", test::iota({2, 2, 3})));
  EXPECT_FALSE(trace.check("conv", normed));
  EXPECT_THAT(trace.report().text(), HasSubstr("actual matches bn1:output"));
  EXPECT_TRUE(trace.check("bn1", nudged(trace.output("bn1"), 0.01F), Tolerance{.norm = 0.01}));
  EXPECT_FALSE(trace.check("bn1", nudged(trace.output("bn1"), 0.02F), Tolerance{.norm = 0.01}));
  EXPECT_FALSE(trace.check("bn1", test::iota({3, 4})));
}

TEST_F(Awkward, TellsDriftFromAJump) {
  const auto report_for = [&](float error) {
    Trace fresh(fixture("compare/awkward.pt"), {.rtol = 0, .atol = 1e-4});
    fresh.check("lstm", nudged(trace.output("lstm"), 8e-5F));
    fresh.check("tanh", nudged(trace.output("tanh"), error));
    return fresh.report().text();
  };
  EXPECT_THAT(report_for(2e-4F), HasSubstr("built up"));
  EXPECT_THAT(report_for(2e-2F), HasSubstr("jumps here"));
}

}  // namespace
}  // namespace statedict
