#include <gmock/gmock.h>

#include <cstring>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/seeds.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"

namespace statedict::test {
namespace {

using testing::ElementsAre;
using Counts = std::vector<std::uint64_t>;

Checkpoint stored(const OptimizerState& state, const SaveOptions& options = {}) {
  const TempFolder folder;
  SaveOptions quick = options;
  quick.durable = false;
  save(folder / "state.pt", state, quick);
  return snapshot(open(folder / "state.pt"));
}

OptimizerState loaded(const Checkpoint& file, const LoadOptions& options = {}) {
  OptimizerState state;
  load(state, file, options);
  return state;
}

Checkpoint python_run(const std::string& name) { return open(fixture("training/" + name + ".pt")); }

TEST(OptimizerState, ReadsTheOptimizerOfAWholeRun) {
  const Checkpoint file = python_run("adam");
  OptimizerState state = loaded(file);
  EXPECT_EQ(state.steps, 3U);
  EXPECT_EQ(state.parameter_steps(4), (Counts{3, 1, 3, 0}));
  EXPECT_THAT(state.slots(), ElementsAre("exp_avg", "exp_avg_sq"));
  ASSERT_EQ(state.groups.size(), 1U);
  EXPECT_EQ(state.groups[0].size, 4U);
  EXPECT_EQ(state.groups[0]["betas"][1].as<double>(), 0.75);
  EXPECT_ERROR(state.groups[0]["momentum"], not_found, "momentum", "betas");

  EXPECT_ERROR(state.take("exp_avg", 2), mismatch, "parameter 2", "2 parameters");
  const OptimizerState::Series series = state.take("exp_avg", 4);
  EXPECT_EQ(floats(series[2].value()), file["optimizer.state.2.exp_avg"].as<std::vector<float>>());
  EXPECT_FALSE(series[3]);
  EXPECT_THAT(state.slots(), ElementsAre("exp_avg_sq"));
  EXPECT_FALSE(state.take("exp_avg", 4)[0]);
}

TEST(OptimizerState, KeepsEachParameterAsFarBehindAsItWas) {
  OptimizerState state = loaded(python_run("adam"));
  for (const std::string& slot : state.slots()) state.put(slot, state.take(slot, 4));
  state.steps += 10;
  const Checkpoint file = stored(state);
  EXPECT_THAT(file.keys(), ElementsAre("state", "param_groups"));
  EXPECT_THAT(file["state"].keys(), ElementsAre("0", "1", "2"));
  EXPECT_EQ(loaded(file).parameter_steps(4), (Counts{13, 11, 13, 0}));
}

TEST(OptimizerState, RoundTripsAnySeriesAndCount) {
  for_each_seed([](std::mt19937_64& random) {
    std::vector<int> present(random() % 20);
    for (int& flag : present) flag = static_cast<int>(random() % 2);
    const std::uint64_t bits = random();
    OptimizerState state;
    const std::uint64_t steps = state.steps = bits >> random() % 64;
    OptimizerState::Series series(present.size());
    for (std::size_t i = 0; i < present.size(); ++i) {
      if (present[i]) series[i] = iota({2}, static_cast<float>(i));
    }
    state.put("m", series);
    OptimizerState again = loaded(stored(state));
    ASSERT_TRUE(again.steps == steps);
    ASSERT_TRUE(again.groups.at(0).size == present.size());
    const OptimizerState::Series taken = again.take("m", present.size());
    for (std::size_t i = 0; i < present.size(); ++i) {
      ASSERT_TRUE(taken[i].has_value() == (present[i] != 0));
      if (present[i]) {
        ASSERT_TRUE(floats(taken[i].value()) == floats(series[i].value()));
      }
    }
  });
}

TEST(OptimizerState, CountsExactlyWhateverThePrecision) {
  for (const std::uint64_t steps : Counts{0, 257, (1U << 24) + 1, (1ULL << 53) + 1, ~0ULL}) {
    OptimizerState state;
    state.steps = steps;
    EXPECT_EQ(loaded(stored(state)).steps, steps);
    state.put("m", {iota({2})});
    const Checkpoint narrow = stored(state, {.precision = DType::bfloat16});
    EXPECT_EQ(narrow["state.0.step"].as<std::uint64_t>(), steps);
    EXPECT_EQ(narrow["state.0.m"].as<Tensor>().dtype(), DType::float32);
    OptimizerState rounded = loaded(stored(state), {.precision = DType::float16});
    EXPECT_EQ(rounded.steps, steps);
    EXPECT_EQ(rounded.take("m", 1)[0].value().dtype(), DType::float32);
  }
}

TEST(OptimizerState, LoadsWithTheRestOfARunUnderItsOptions) {
  const Checkpoint file = checkpoint_of({{"optimizer", python_run("sgd")["optimizer"]},
                                         {"second", python_run("adam")["optimizer"]},
                                         {"step", iota({}, 257)}});
  OptimizerState state;
  int step = 0;
  load({{"optimizer", state}, {"step", step}}, file,
       {.exclude = {"^optimizer"},
        .remap = {{"^optimizer", "first"}, {"^second", "optimizer"}},
        .precision = DType::bfloat16});
  EXPECT_EQ(state.steps, 3U);
  EXPECT_EQ(step, 257);
}

TEST(OptimizerState, MovesASeriesToAndFromEachBuffersDevice) {
  const auto device = std::make_shared<TestDevice>(16);
  std::vector<double> host(2);
  std::vector<float> untouched = {7};
  const std::vector<Buffer> buffers = {{device->pointer(4), DType::float32, {3}, {}, device},
                                       {untouched.data(), DType::float32, {1}},
                                       {host.data(), DType::float64, {2}}};
  OptimizerState state;
  state.put("m", {iota({3}, 1), std::nullopt, iota({2}, 5)});
  EXPECT_THAT(state.place("m", buffers).missing, ElementsAre("state.1.m"));
  std::vector<float> on_device(4);
  std::memcpy(on_device.data(), device->memory.data(), 16);
  EXPECT_THAT(on_device, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(untouched, ElementsAre(7));
  EXPECT_THAT(host, ElementsAre(5, 6));

  state.borrow("v", buffers);
  EXPECT_THAT(stored(state)["state.0.v"].as<std::vector<float>>(), ElementsAre(1, 2, 3));
}

TEST(OptimizerState, PlacesAllOrNothing) {
  OptimizerState state;
  state.put("m", {iota({2}, 1), iota({3}, 1)});
  std::vector<std::vector<float>> buffers = {{0, 0}, {0, 0}};
  EXPECT_ERROR(state.place("m", buffers), mismatch, "state.1.m", "[2]", "[3]");
  EXPECT_ERROR(state.place("n", buffers), not_found, "'n'", "only m");
  buffers.pop_back();
  EXPECT_ERROR(state.place("m", buffers), mismatch, "parameter 1");
  EXPECT_THAT(buffers[0], ElementsAre(0, 0));
  EXPECT_ERROR(state.place("m", buffers[0]), invalid_argument, "one field per parameter");
  std::vector<Tensor> none;
  EXPECT_ERROR(state.place("m", none), mismatch, "the list is empty");
  EXPECT_EQ(OptimizerState().place("m", buffers).missing.size(), 1U);
}

TEST(OptimizerState, WritesGroups) {
  OptimizerState state;
  state.put("m", {iota({1}), iota({1}), iota({1})});
  state.groups = {{.size = 1}, {.names = {"b", "c"}}};
  state.groups[1].set("betas", std::pair(0.5, 0.25)).set("tag", "rest");
  const OptimizerState again = loaded(stored(state));
  ASSERT_EQ(again.groups.size(), 2U);
  EXPECT_THAT(again.groups[1].names, ElementsAre("b", "c"));
  EXPECT_EQ(testing::PrintToString(again.groups[1]["betas"]), "(0.5, 0.25)");
  EXPECT_EQ(again.groups[1]["tag"].as<std::string>(), "rest");

  state.groups[1].names.pop_back();
  EXPECT_ERROR(stored(state), invalid_argument, "1 name for 2 parameters");
  EXPECT_ERROR(state.put("step", {}), invalid_argument, "set_parameter_steps");
}

// Old releases key the state by address, and distributed checkpoints by name.
TEST(OptimizerState, FollowsWhateverKeysTheGroupsList) {
  const auto with_keys = [](auto first, auto second) {
    List groups;
    groups.add(Dict{{"params", std::tuple(first, second)}});
    const Dict state = {{second, Dict{{"step", 4}, {"m", iota({2})}}}};
    return loaded(checkpoint_of({{"state", state}, {"param_groups", groups}}));
  };
  EXPECT_EQ(with_keys(140'000'001, 140'000'000).parameter_steps(2), (Counts{0, 4}));
  const OptimizerState named = with_keys("fc.weight", "fc.bias");
  EXPECT_TRUE(named.contains("m", 1));
  EXPECT_THAT(named.groups[0].names, ElementsAre("fc.weight", "fc.bias"));
}

TEST(OptimizerState, RefusesWhatIsNoSingleOptimizer) {
  OptimizerState state;
  state.steps = 9;
  const Checkpoint run = python_run("adam");
  EXPECT_ERROR(load(state, run["model"]), mismatch, "adam.pt[model]", "weights alone");
  const Checkpoint two = checkpoint_of({{"g", run["optimizer"]}, {"d", run["optimizer"]}});
  EXPECT_ERROR(load(state, two), mismatch, "g, d", "top_level_key");
  const auto with = [](Dict parameters) {
    List groups;
    groups.add(Dict{{"params", std::tuple(0)}});
    return checkpoint_of({{"state", std::move(parameters)}, {"param_groups", std::move(groups)}});
  };
  EXPECT_ERROR(load(state, with({{5, Dict{{"step", 1}}}})), corrupt, "parameter 5");
  EXPECT_ERROR(load(state, with({{0, 1.5}})), corrupt, "1.5");
  EXPECT_ERROR(load(state, with({{0, Dict{{"step", -1}}}})), range, "step");
  EXPECT_EQ(state.steps, 9U);
  EXPECT_EQ(loaded(two, {.top_level_key = "d"}).steps, 3U);
}

}  // namespace
}  // namespace statedict::test
