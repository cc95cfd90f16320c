// What a release wrote beside checkpoints, which every later one must read.
#include <gmock/gmock.h>
#include <unistd.h>

#include "support/files.hpp"
#include "support/tensors.hpp"

namespace statedict::test {
namespace {

namespace fs = std::filesystem;

TEST(Stored, ARecordingOfVersion1) {
  Trace trace(fs::path(STATEDICT_STORED "/v1/recording.pt"));
  EXPECT_THAT(floats(trace.input()), testing::ElementsAre(1, 2));
  trace.check("0", std::vector<float>{5, -5});
  trace.check("1", std::vector<float>{5, 0});
  EXPECT_TRUE(trace.report());
}

// The save of version 2 was killed once it had moved the weights of version 1 aside.
TEST(Stored, AnInterruptedCommitOfVersion3) {
  const Tensor a = load_tensor(fs::path(STATEDICT_STORED "/v3/interrupted"), "a");
  EXPECT_THAT(floats(a), testing::ElementsAre(100, 101, 102, 103));
}

TEST(Stored, ARolledBackRunOfVersion3) {
  EXPECT_EQ(CheckpointFolder(STATEDICT_STORED "/v3/rolled_back").latest().value().step, 1);
}

// Two ranks saved it, with a loss of 0.5 at step 1 and of 0.7 at step 2.
TEST(Stored, AShardedRunOfVersion3) {
  const TempFolder copy;
  fs::copy(STATEDICT_STORED "/v3/sharded_run", copy / "run", fs::copy_options::recursive);
  const CheckpointFolder folder(copy / "run", {.keep = 1, .keep_best = {"loss"}});
  Tensor w;
  EXPECT_EQ(folder.restore({{"w", w}}), 2);
  EXPECT_THAT(floats(w), testing::ElementsAre(2, 3, 4, 5));
  EXPECT_EQ(open(copy / "run/step-000000002")["statedict_ranks.1.seed"].as<int>(), 1);
  folder.save(3, {{"w", w}}, {}, {{"loss", 0.6}});
  EXPECT_THAT(folder.steps(), testing::ElementsAre(1, 3));
}

TEST(Stored, ALlamaCppModelOfVersion3) {
  const fs::path path = STATEDICT_STORED "/v3/llama.gguf";
  const Checkpoint model = open(path, {.recover_names = true});
  EXPECT_EQ(model.config()["initializer_range"].as<double>(), 0.5);
  Tensor query;
  load({{"weight", query}}, model["model.layers.0.self_attn.q_proj"]);
  const std::vector<float> values = floats(query);
  for (std::size_t row = 0; row < 8; ++row) EXPECT_EQ(values[8 * row], row);
  EXPECT_TRUE(compare(open(path), model));
  EXPECT_TRUE(compare(open(to_bytes(model, {.format = Format::gguf})), model));
}

TEST(Stored, DeltasAndAChannelOfVersion3) {
  const fs::path folder = STATEDICT_STORED "/v3";
  const Checkpoint step = open(folder / "delta/step.delta", {.base = folder / "delta/whole.delta"});
  const auto weight = step["tied"].as<std::vector<int>>();
  for (int i = 0; i < 2000; ++i) EXPECT_EQ(weight.at(i), i % 7 - (i % 9 == 0 ? 300 : 0));
  EXPECT_THAT(step["new"].as<std::vector<float>>(), testing::ElementsAre(-0.5, 3));
  Checkpoint latest;
  EXPECT_EQ(Channel::stored(folder / "channel").subscribe().update(latest), 2);
  EXPECT_EQ(latest.digest(), step.digest());
}

#ifdef __linux__
TEST(Stored, ASharedChannelOfVersion1) {
  const std::string name = "stored-" + std::to_string(getpid());
  const fs::path folder = "/dev/shm/statedict-" + std::to_string(geteuid()) + '-' + name;
  fs::copy(STATEDICT_STORED "/v1/channel", folder);
  fs::permissions(folder, fs::perms::owner_all);
  Tensor weight;
  int epoch = 0;
  EXPECT_EQ(Channel::shared(name).subscribe().update({{"w", weight}, {"epoch", epoch}}), 7);
  Channel::remove(name);
  EXPECT_THAT(floats(weight), testing::ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(epoch, 4);
}
#endif

}  // namespace
}  // namespace statedict::test
