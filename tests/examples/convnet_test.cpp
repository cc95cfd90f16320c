#include "convnet.hpp"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "support/files.hpp"

namespace convnet {
namespace {

namespace sd = statedict;
using sd::test::fixture;
using testing::FloatNear;
using testing::IsEmpty;
using testing::Not;
using testing::Pointwise;

template <class Dense>
std::vector<float> values(const Dense& dense) {
  return {dense.data(), dense.data() + dense.size()};
}

struct FirstBlock {
  ConvBlock conv1{2, 4};
  bool extra = true;
  STATEDICT_FIELDS(FirstBlock, conv1)
};

FirstBlock load_first_block(const std::filesystem::path& path) {
  FirstBlock model;
  sd::load(model, path, {.remap = {{R"(conv_blocks\.0\.(.*))", "conv1.$1"}}});
  return model;
}

Reference load_reference(const std::string& key) {
  Reference reference;
  sd::load(reference, fixture("convnet/reference.pt"), {.top_level_key = key});
  return reference;
}

TEST(ConvNet, MatchesPyTorchOnABatch) {
  ConvNet net;
  EXPECT_THAT(sd::load(net, fixture("convnet/convnet.pt")).unused, IsEmpty());
  EXPECT_EQ(net.norm1.num_batches_tracked, 10);
  const Reference reference = load_reference("");
  ASSERT_EQ(reference.output.rows(), 3);
  EXPECT_THAT(values(net.forward(reference.input)),
              Pointwise(FloatNear(5e-6F), values(reference.output)));
}

TEST(ConvNet, MatchesPyTorchWithWeightsRoundedToFloat16) {
  ConvNet net;
  sd::load(net, fixture("convnet/convnet.pt"), {.precision = sd::DType::float16});
  const Reference reference = load_reference("float16");
  const std::vector<float> output = values(net.forward(reference.input));
  EXPECT_THAT(output, Pointwise(FloatNear(5e-6F), values(reference.output)));
  EXPECT_THAT(output, Not(Pointwise(FloatNear(5e-6F), values(load_reference("").output))));
}

TEST(ConvNet, LoadsOneBlockUnderAnotherName) {
  const FirstBlock model = load_first_block(fixture("convnet/convnet.pt"));
  const sd::Tensor expected = sd::load_tensor(fixture("convnet/reference.pt"), "first_block");
  EXPECT_THAT(values(model.conv1.forward(load_reference("").input)),
              Pointwise(FloatNear(5e-6F), expected.to_vector<float>()));
  EXPECT_TRUE(model.extra);
}

// The Burn project publishes a checkpoint of this network, and its outputs for an input of 0.5.
class PublishedConvNet : public testing::Test {
 protected:
  void SetUp() override {
    const char* const corpus = std::getenv("STATEDICT_CORPUS");
    if (corpus == nullptr) GTEST_SKIP() << "STATEDICT_CORPUS is not set";
    path = std::filesystem::path(corpus) / "public/tracel-ai+burn/complex_nested.pt";
    input.setConstant(0.5F);
  }

  std::filesystem::path path;
  Images input{1, 2, 9, 6};
  const std::vector<float> expected{-2.306613F,  -2.0589454F, -2.2983727F, -2.358294F, -2.2963955F,
                                    -2.4160905F, -2.107669F,  -2.4284208F, -2.526469F, -2.3199186F};
};

TEST_F(PublishedConvNet, GivesItsOutputs) {
  ConvNet net;
  sd::load(net, path);
  EXPECT_THAT(values(net.forward(input)), Pointwise(FloatNear(5e-7F), expected));
}

TEST_F(PublishedConvNet, GivesItsOutputsFromFloat16) {
  ConvNet net;
  sd::load(net, path, {.precision = sd::DType::float16});
  EXPECT_THAT(values(net.forward(input)), Pointwise(FloatNear(1e-4F), expected));
}

TEST_F(PublishedConvNet, GivesTheSumOfItsFirstBlock) {
  const FirstBlock model = load_first_block(path);
  double sum = 0;
  for (const float value : values(model.conv1.forward(input))) sum += value;
  EXPECT_NEAR(sum, 4.871538, 5e-6);
  EXPECT_TRUE(model.extra);
}

}  // namespace
}  // namespace convnet
