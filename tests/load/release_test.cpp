// What only C++ has of the transforms for a release. tests/reference checks their values.
#include <gmock/gmock.h>

#include <fstream>

#include "statedict/statedict.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace statedict {
namespace {

using Floats = std::vector<float>;

struct Stage {
  Tensor weight, bias;
  STATEDICT_FIELDS(Stage, weight, bias)
};

struct FoldedBlock {
  Stage fc;
  STATEDICT_FIELDS(FoldedBlock, fc)
};

Checkpoint normed_layer() {
  const Floats weight = {1, 2, 3, 4};
  const Floats mean = {1, -1};
  const Floats variance = {4, 0.25};
  return snapshot({{"fc.weight", shaped(weight, {2, 2})},
                   {"bn.running_mean", mean},
                   {"bn.running_var", variance}});
}

TEST(Release, AFoldByTypeFindsItsLayer) {
  FoldedBlock block;
  const std::vector rules = {
      transform::fold_batch_norm(field_of<FoldedBlock>("fc"), "bn", {.eps = 0})};
  const Checkpoint file = open(to_bytes({{"model", normed_layer()}}));
  load(block, file, {.transforms = rules, .allow_unused = false});
  EXPECT_EQ(block.fc.weight.to_vector<float>(), Floats({0.5, 1, 6, 8}));
  EXPECT_EQ(block.fc.bias.to_vector<float>(), Floats({-0.5, 2}));
  EXPECT_TRUE(compare(block, file["model"], {.transforms = rules}));
  EXPECT_FALSE(compare(block, file["model"],
                       {.transforms = {transform::fold_batch_norm("fc", "bn", {.eps = 1})}}));
}

TEST(Release, CombineRunsOnceAndReplacesItsInputs) {
  int calls = 0;
  const auto swap = [&](std::vector<Tensor> both) {
    ++calls;
    std::swap(both[0], both[1]);
    return both;
  };
  Stage stage;
  load(stage, normed_layer(),
       {.exclude = {"fc"},
        .transforms = {transform::combine("bn.running_mean", {"bn.running_var"}, {"weight", "bias"},
                                          swap)},
        .allow_unused = false});
  EXPECT_EQ(stage.weight.to_vector<float>(), Floats({4, 0.25}));
  EXPECT_EQ(calls, 1);
}

TEST(Release, AValueThatInt8CannotHoldLeavesTheModelAsItWas) {
  const Floats values = {1, HUGE_VALF};
  const Checkpoint file = snapshot({{"a", Floats{2, 3}}, {"w", values}});
  Floats first = {7, 7};
  std::vector<std::int8_t> codes = {7, 7};
  EXPECT_THROW(
      load({{"a", first}, {"w", codes}}, file, {.transforms = {transform::quantize("w", "int8")}}),
      Error);
  EXPECT_EQ(first, Floats({7, 7}));
}

TEST(Release, AnAverageOutlivesItsInputs) {
  const auto file = [](float value) {
    return open(to_bytes({{"w", Floats{value}}, {"epoch", value}}));
  };
  const Checkpoint mean = average({file(1), file(5)}, {1, 3});
  EXPECT_EQ(mean["w"].as<float>(), 4);
  EXPECT_EQ(mean["epoch"].as<float>(), 5);
}

struct JsonConfig {
  int width = 0;
  double theta = 0;
  std::vector<std::string> kinds;
  std::vector<int> ends;
  std::optional<int> window = 1;
  STATEDICT_FIELDS(JsonConfig, width, theta, kinds, ends, window)
};

TEST(Release, AConfigFillsAStruct) {
  const test::TempFolder folder;
  std::ofstream(folder / "config.json")
      << R"({"width": 8, "theta": 10000, "kinds": ["a"], "ends": [1, 2], "window": null, "more": {}})";
  JsonConfig config;
  load(config, folder / "config.json");
  EXPECT_EQ(
      std::tie(config.width, config.theta, config.kinds, config.ends, config.window),
      std::tuple(8, 1e4, std::vector<std::string>{"a"}, std::vector{1, 2}, std::optional<int>()));
}

}  // namespace
}  // namespace statedict
