// Loads that would leave the model wrong, and the ordinary ones that look like them.
#include <gmock/gmock.h>

#include "support/errors.hpp"
#include "support/tensors.hpp"

namespace statedict::test {
namespace {

using testing::ElementsAre;

struct Bare {
  Tensor weight;
  STATEDICT_FIELDS(Bare, weight)
};

struct Stack {
  std::array<Bare, 2> layers;
  Bare norm;
  STATEDICT_FIELDS(Stack, layers, norm)
};

Dict stack_weights(const std::string& prefix = "", float first = 1, std::int64_t last_size = 2) {
  return {{prefix + "layers.0.weight", iota({2}, first)},
          {prefix + "layers.1.weight", iota({2}, first)},
          {prefix + "norm.weight", iota({last_size}, first)}};
}

TEST(Unused, TensorsWithinTheModelsModulesAreRefused) {
  for (const char* name : {"layers.0.bias", "layers.2.weight", "layers.1.q_norm.weight",
                           "norm.weight.scale", "norm._extra_state", "_extra_state"}) {
    Stack model;
    const Checkpoint file = checkpoint_of(stack_weights().add(name, iota({2})));
    EXPECT_ERROR(load(model, file), mismatch, name, "not in the model", "exclude");
    EXPECT_ERROR(load(model, file, {.allow_partial = true}), mismatch, name);
    EXPECT_ERROR(load(model, checkpoint_of({{"model", file}})), mismatch, name);
    EXPECT_TRUE(model.norm.weight.empty());
    EXPECT_THAT(load(model, file, {.allow_unused = true}).unused, ElementsAre(name));
    EXPECT_EQ(load(model, file, {.exclude = {name}}).applied.size(), 3);
  }
}

TEST(Unused, AModelThatIsOneLayerOrAListIsHeldToTheSame) {
  Bare layer;
  EXPECT_ERROR(load(layer, checkpoint_of({{"weight", iota({2})}, {"bias", iota({2})}})), mismatch,
               "bias");
  load(layer, checkpoint_of({{"weight", iota({2})}, {"loss", iota({2})}}));
  std::array<Bare, 1> list;
  EXPECT_ERROR(load(list, checkpoint_of({{"0.weight", iota({2})}, {"2.weight", iota({2})}})),
               mismatch, "2.weight");
}

TEST(Unused, AListDoesNotStayEmptyBesideLayersOfAnotherName) {
  std::vector<Bare> blocks;
  Bare norm;
  const Dict model = {{"blocks", blocks}, {"norm", norm}};
  EXPECT_ERROR(load(Dict(model), checkpoint_of(stack_weights())), mismatch, "blocks",
               "layers.0.weight");
  load(Dict(model), checkpoint_of({{"norm.weight", iota({2})}, {"head.weight", iota({2})}}));
}

TEST(Unused, ExtraStateCountsUnlessItIsEmpty) {
  Stack model;
  const Checkpoint file = checkpoint_of(stack_weights().add("norm._extra_state", {{"scale", 8}}));
  EXPECT_ERROR(load(model, file), mismatch, "norm._extra_state.scale");
  EXPECT_ERROR(load(model, file, {.allow_unused = false}), mismatch, "norm._extra_state.scale");
  int scale = 0;
  load(Bindings().add("", model).add("norm._extra_state.scale", scale), file);
  EXPECT_EQ(scale, 8);
  load(model, checkpoint_of(stack_weights().add("norm._extra_state", iota({0}))));
  load(model, checkpoint_of(stack_weights().add("norm._extra_state", std::optional<int>())));
}

TEST(Unused, OtherPartsAndUnlearnedBuffersAreLeft) {
  const std::pair<const char*, Shape> ordinary[] = {
      {"classifier.weight", {2}},           {"norm.num_batches_tracked", {}},
      {"norm.position_ids", {1, 4}},        {"norm.pooler.dense.weight", {2}},
      {"layers.0.attn.bias", {1, 1, 4, 4}}, {"layers.0.rotary_emb.inv_freq", {2}}};
  for (const auto& [name, shape] : ordinary) {
    Stack model;
    const Checkpoint file = checkpoint_of(stack_weights().add(name, iota(shape)));
    EXPECT_THAT(load(model, file).unused, ElementsAre(name));
    EXPECT_ERROR(load(model, file, {.allow_unused = false}), mismatch, name);
  }
}

TEST(Unused, ASecondNameOfATensorIsLeftUnlessItRepeatsALayer) {
  const Tensor shared = iota({2});
  const auto with = [&](const char* name) {
    return open(to_bytes({{"layers.0.weight", shared},
                          {"layers.1.weight", shared},
                          {"norm.weight", iota({2})},
                          {name, shared}}));
  };
  Stack model;
  EXPECT_THAT(load(model, with("norm.decoder.weight")).unused, ElementsAre("norm.decoder.weight"));
  EXPECT_ERROR(load(model, with("layers.2.weight")), mismatch, "layers.2.weight");
}

TEST(Search, DoesNotFallBackOnASecondModel) {
  const Dict pruned = {{"layers.0.weight", iota({2})},
                       {"layers.1.weight", iota({2})},
                       {"norm.weight_orig", iota({2})}};
  const Dict runs[] = {{{"model", pruned}, {"ema", stack_weights()}},
                       {{"first", pruned}, {"second", stack_weights()}},
                       {{"state_dict", stack_weights("net.")}, {"teacher", stack_weights()}},
                       {{"model", stack_weights("", 1, 3)}, {"model_ema", stack_weights()}},
                       stack_weights("backbone.").add("swa", stack_weights())};
  for (const Dict& run : runs) {
    Stack model;
    model.norm.weight = iota({2}, 7);
    EXPECT_ERROR(load(model, checkpoint_of(run)), mismatch, "of its 3 tensors", "top_level_key");
    EXPECT_THAT(floats(model.norm.weight), ElementsAre(7, 8));
  }
}

TEST(Search, StillTakesTheModelBesideALesserOrADifferentOne) {
  const Dict runs[] = {{{"model", stack_weights()}, {"ema", stack_weights("shadow.", 5)}},
                       {{"actor", stack_weights()}, {"critic", stack_weights("", 5, 1)}}};
  for (const Dict& run : runs) {
    Stack model;
    model.norm.weight = iota({2}, 7);
    load(model, checkpoint_of(run));
    EXPECT_THAT(floats(model.norm.weight), ElementsAre(1, 2));
  }
}

}  // namespace
}  // namespace statedict::test
