#include <gmock/gmock.h>

#include <map>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "support/errors.hpp"
#include "support/seeds.hpp"
#include "support/tensors.hpp"
#include "tree/subtree.hpp"

namespace statedict::test {
namespace {

using testing::ElementsAre;
using Contents = std::map<std::string, std::pair<Shape, std::vector<float>>>;

Contents contents_of(const Checkpoint& checkpoint) {
  Contents all;
  for (const Entry& entry : checkpoint.entries())
    all[entry.name()] = {entry.shape(), floats(entry.read())};
  return all;
}

Recipe recipe_of(const std::string& steps) { return Recipe(R"({"steps": [)" + steps + "]}"); }

// A step that suits the tensor, which is called "layer.N.NAME". `name` is one that none has yet.
std::string random_step(const Entry& entry, const std::string& name, std::mt19937_64& random) {
  const std::string own = entry.name().substr(entry.name().rfind('.') + 1);
  const std::string pattern = fmt::format(R"(^layer\\.(\\d)\\.{}$)", own);
  const auto rank = static_cast<std::int64_t>(entry.shape().size());
  const std::int64_t axis =
      static_cast<std::int64_t>(random() % rank) - (random() % 2 == 0 ? rank : 0);
  const std::int64_t extent = entry.shape()[(axis + rank) % rank];
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  switch (random() % 7) {
    case 0:
      return fmt::format(R"({{"step": "remap", "pattern": "{}", "to": "layer.$1.{}"}})", pattern,
                         name);
    case 1:
      return fmt::format(R"({{"step": "transpose", "tensors": "{}", "axis0": {}, "axis1": 0}})",
                         pattern, axis);
    case 2:
      return fmt::format(R"({{"step": "permute", "tensors": "{}", "order": {}}})", pattern,
                         detail::shape_text(order));
    case 3:
      return fmt::format(
          R"({{"step": "split", "tensors": "{0}", "into": ["layer.$1.{1}a", "layer.$1.{1}b"], "axis": {2}, "sizes": [{3}, {4}]}})",
          pattern, name, axis, extent / 2, extent - extent / 2);
    case 4:
      if (extent == 0) break;
      return fmt::format(
          R"({{"step": "unstack", "tensors": "{0}", "into": "parts.$1.{1}.{{}}", "axis": {2}}},
                            {{"step": "stack", "tensors": "^parts\\.(\\d)\\.{1}\\.\\d+$", "into": "layer.$1.{1}", "axis": -1}})",
          pattern, name, axis);
    case 5:
      if (extent < 2) break;
      return fmt::format(
          R"({{"step": "split", "tensors": "{0}", "into": ["{1}x.$1", "{1}y.$1"], "axis": {2}, "sizes": [1, {3}]}},
                            {{"step": "concatenate", "first": "^{1}y\\.(\\d)$", "others": "{1}x.$1", "into": "layer.$1.{1}", "axis": {2}, "shares": [{3}, 1]}})",
          pattern, name, axis, extent - 1);
    default:
      break;
  }
  return fmt::format(R"({{"step": "add", "tensors": "{}", "value": {}}})", pattern,
                     1 + random() % 9);
}

TEST(Recipe, RandomOnesGoThereAndBack) {
  for_each_seed([](std::mt19937_64& random) {
    const Checkpoint source = checkpoint_of({{"layer.0.w", iota({4, 3, 2})},
                                             {"layer.0.b", iota({5}, 50)},
                                             {"layer.1.w", iota({4, 3, 2}, 100)},
                                             {"layer.1.b", iota({5}, 150)}});
    std::string steps;
    Checkpoint changed = source;
    for (int i = 0; i < 6; ++i) {
      const std::string step = random_step(changed.entries()[random() % changed.entries().size()],
                                           fmt::format("n{}", i), random);
      changed = transformed(changed, recipe_of(step).transforms());
      steps += (steps.empty() ? "" : ",\n") + step;
    }
    SCOPED_TRACE(steps);
    const Recipe recipe = recipe_of(steps);
    const Checkpoint there = open(to_bytes(source, {.transforms = recipe.transforms()}));
    EXPECT_EQ(contents_of(there), contents_of(changed));
    EXPECT_EQ(contents_of(transformed(there, recipe.reversed().transforms())), contents_of(source));
    EXPECT_EQ(contents_of(transformed(source, recipe.reversed().reversed().transforms())),
              contents_of(there));
  });
}

TEST(Recipe, AShortNameIsJoinedOnlyWhereItsOthersAre) {
  const Checkpoint source = checkpoint_of({{"seq.qkv.weight", iota({6, 2})},
                                           {"seq.q_norm.weight", iota({2})},
                                           {"seq.k_norm.weight", iota({2})},
                                           {"freqs", iota({3})}});
  const Recipe recipe =
      recipe_of(R"({"step": "split", "tensors": "qkv", "into": ["q", "k", "v"]})");
  EXPECT_EQ(contents_of(transformed(transformed(source, recipe.transforms()),
                                    recipe.reversed().transforms())),
            contents_of(source));
}

TEST(Recipe, ASlipIsNamedWithItsPlace) {
  const std::string good = R"({"step": "transpose", "tensors": "w"}, )";
  EXPECT_ERROR(recipe_of(good + R"({"step": "transpos"})"), invalid_argument, "step 2",
               "did you mean 'transpose'");
  EXPECT_ERROR(recipe_of(good + R"({"step": "add", "tensor": "w"})"), invalid_argument, "step 2",
               "(add)", "'tensors'");
  EXPECT_ERROR(recipe_of(R"({"step": "add", "tensors": "w"})"), invalid_argument,
               "value is missing");
  EXPECT_ERROR(recipe_of(R"({"step": "add", "tensors": "w", "value": "1"})"), invalid_argument,
               "must be a number");
  EXPECT_ERROR(recipe_of(R"({"step": "transpose", "tensors": "("})"), invalid_argument, "step 1",
               "RE2");
  EXPECT_ERROR(recipe_of("3"), invalid_argument, "step 1");
  EXPECT_ERROR(Recipe(R"({"step": []})"), invalid_argument, "did you mean 'steps'");
  EXPECT_ERROR(Recipe("{\n\"steps\": [,]}"), corrupt, "line 2");
}

TEST(Recipe, WhatCannotBeUndoneIsNamed) {
  for (const auto& [step, reason] : std::map<std::string, std::string>{
           {R"({"step": "slice", "tensors": "w", "axis": 0, "begin": 0, "end": 4, "every": 2})",
            "(slice)"},
           {R"({"step": "reshape", "tensors": "w", "shape": [-1]})", "(reshape)"},
           {R"({"step": "cast", "tensors": "w", "dtype": "float16"})", "(cast)"},
           {R"({"step": "concatenate", "first": "a", "others": ["b"], "into": "c"})", "shares"},
           {R"({"step": "remap", "pattern": "a.*b", "to": "c"})", "literal"},
           {R"({"step": "remap", "pattern": "(a|b)x", "to": "c"})", "drops"},
           {R"({"step": "remap", "pattern": "module\\.", "to": ""})", "where"}}) {
    EXPECT_ERROR(recipe_of(step).reversed(), invalid_argument, "step 1", "cannot be reversed",
                 reason);
  }
  const Recipe spelled = recipe_of(
      R"({"step": "reshape", "tensors": "w", "shape": [-1], "inverse": {"step": "reshape", "tensors": "w", "shape": [2, 3]}})");
  EXPECT_THAT(transformed(checkpoint_of({{"w", iota({6})}}), spelled.reversed().transforms())
                  .entries()[0]
                  .shape(),
              ElementsAre(2, 3));
}

TEST(Steps, AStackIsInTheOrderOfItsNumbers) {
  std::map<std::string, Tensor> experts;  // Here 10 comes before 2.
  for (int i = 0; i < 12; ++i)
    experts[fmt::format("l1.e.{}.w2", i)] = iota({1}, static_cast<float>(i));
  const std::vector steps = {transform::stack(R"(e\.\d+)", "e", 1)};
  EXPECT_EQ(contents_of(transformed(snapshot(experts), steps)),
            contents_of(checkpoint_of({{"l1.e.w2", iota({1, 12})}})));
  experts.erase("l1.e.7.w2");
  EXPECT_ERROR(transformed(snapshot(experts), steps), mismatch, "l1.e.7.w2 is missing");
  EXPECT_ERROR(transformed(snapshot(experts), {transform::stack("typo", "e")}), mismatch,
               "matches no tensor");
  EXPECT_ERROR(transform::unstack("e", "e.0"), invalid_argument, "{}");
}

TEST(Steps, ShardsAreThoseOfChunk) {
  const Checkpoint source = checkpoint_of({{"w", iota({5})}});
  const auto part = [&](int rank) {
    return floats(transformed(source, {transform::shard("w", 0, rank, 4)})["w"].as<Tensor>());
  };
  EXPECT_THAT(part(1), ElementsAre(2, 3));
  EXPECT_THAT(part(2), ElementsAre(4));
  EXPECT_THAT(part(3), ElementsAre());
  EXPECT_ERROR(part(4), invalid_argument, "no rank 4");
}

TEST(Steps, OneListServesLoadSaveCompareAndPublish) {
  const Checkpoint source = checkpoint_of({{"a", iota({2, 2})}, {"unwanted", iota({1})}});
  const std::vector steps = {transform::transpose("^a$"), transform::remap("^a$", "b"),
                             transform::add("b", 1), transform::exclude({"unwanted"})};
  const auto expected = ElementsAre(1, 3, 2, 4);
  Tensor loaded;
  load({{"b", loaded}}, source, {.transforms = steps});
  EXPECT_THAT(floats(loaded), expected);
  const Checkpoint saved = open(to_bytes(source, {.transforms = steps}));
  EXPECT_THAT(floats(saved["b"].as<Tensor>()), expected);
  EXPECT_TRUE(compare(open(to_bytes(source)), saved, {.transforms = steps}));
  const Channel channel;
  channel.publish(source, 1, {.transforms = steps});
  Checkpoint published;
  channel.subscribe().update(published);
  EXPECT_EQ(contents_of(published), contents_of(saved));
}

TEST(Steps, MetadataKeepsTheTypesOfItsValues) {
  const std::vector steps = {transform::set_metadata("own.small", std::uint8_t{3}),
                             transform::set_metadata("llama.block_count", 2),
                             transform::set_metadata("own.list", std::vector{0.5, 1.5}),
                             transform::set_metadata("own.words", {"a", "b"}),
                             transform::set_metadata("own.text", "7"),
                             transform::set_metadata("own.flag", true)};
  const Checkpoint file =
      open(to_bytes({{"w", iota({1})}}, {.transforms = steps, .format = Format::gguf}));
  std::vector<std::uint32_t> types;
  for (const auto& item : detail::Internal::subtree(file).tree->typed_metadata->items)
    types.push_back(item.type);
  EXPECT_THAT(types, ElementsAre(0, 4, 9, 9, 8, 7));
  EXPECT_THAT(file.metadata()["own.list"].as<std::vector<double>>(), ElementsAre(0.5, 1.5));
  EXPECT_EQ(file.metadata()["own.words"][1].as<std::string>(), "b");
}

TEST(Steps, AFieldOfBlocksGetsBlocksOrAnError) {
  const Checkpoint file =
      open(to_bytes({{"w", iota({4, 32})}},
                    {.transforms = {transform::quantize("w", "Q8_0")}, .format = Format::gguf}));
  Tensor stored;
  Tensor swapped;
  load({{"w", blocks(stored)}}, file);
  load({{"w", blocks(swapped)}}, file,
       {.transforms = {transform::reshape("w", {2, 2, 32}), transform::permute("w", {1, 0, 2}),
                       transform::reshape("w", {4, 32})}});
  ASSERT_THAT(swapped.shape(), ElementsAre(4, 34));
  EXPECT_TRUE(std::ranges::equal(swapped.values<std::uint8_t>().subspan(34, 34),
                                 stored.values<std::uint8_t>().subspan(68, 34)));
  for (const Transform& step :
       {transform::add("w", 1), transform::dequantize(), transform::slice("w", 1, 0, 16)}) {
    Tensor bytes;
    EXPECT_ERROR(load({{"w", blocks(bytes)}}, file, {.transforms = {step}}), mismatch,
                 "takes blocks");
  }
}

TEST(Steps, AModelGetsCodesOnlyWithTheirScales) {
  const Checkpoint file = open(to_bytes(
      {{"fc.weight", iota({1, 128})}},
      {.transforms = {transform::quantize("weight", "int8"), transform::remap("fc", "out")}}));
  Tensor weight;
  load({{"out.weight", weight}}, file);
  EXPECT_EQ(weight.dtype(), DType::float32);
  EXPECT_EQ(floats(weight), floats(iota({1, 128})));
  Tensor codes;
  Tensor scale;
  load({{"out.weight", codes}, {"out.weight_scale", scale}}, file);
  EXPECT_EQ(codes.dtype(), DType::int8);
  Tensor alone = iota({1, 128});
  EXPECT_ERROR(load(alone, file["out.weight"]), unsupported, "quantized");
  EXPECT_ERROR(transformed(file, {transform::add("weight$", 1)}), mismatch, "dequantize");
  EXPECT_ERROR(
      transformed(file, {transform::reshape("weight$", {1, 2, 64}), transform::dequantize()}),
      invalid_argument, "before that step");
}

}  // namespace
}  // namespace statedict::test
