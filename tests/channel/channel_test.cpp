// What every channel promises, local or shared, between the threads of one process.
#include <gmock/gmock.h>

#include <atomic>
#include <set>
#include <thread>

#include "channel/support.hpp"
#include "support/errors.hpp"
#include "support/tensors.hpp"
#include "support/versioned.hpp"

namespace statedict::test {
namespace {

using namespace std::chrono_literals;

class AnyChannel : public testing::TestWithParam<bool> {
 protected:
  ChannelName name;
  Channel channel = GetParam() ? Channel::shared(name.text) : Channel();
  Subscriber subscriber = channel.subscribe();
  Versioned model{99};
};

#ifdef __linux__
constexpr std::array kIsShared = {false, true};
#else
constexpr std::array kIsShared = {false};
#endif

INSTANTIATE_TEST_SUITE_P(, AnyChannel, testing::ValuesIn(kIsShared),
                         [](const auto& shared) { return shared.param ? "Shared" : "Local"; });

TEST_P(AnyChannel, GivesTheLatestVersionOnce) {
  EXPECT_EQ(channel.version(), std::nullopt);
  EXPECT_EQ(subscriber.update(model), std::nullopt);
  channel.publish(Versioned(0), 0);
  EXPECT_EQ(subscriber.update(model), 0);
  EXPECT_TRUE(model.is(0));
  EXPECT_EQ(subscriber.update(model), std::nullopt);

  constexpr std::uint64_t kLast = ~std::uint64_t{0};
  channel.publish(Versioned(1), 1);
  channel.publish(Versioned(kLast), kLast);
  EXPECT_EQ(channel.version(), kLast);
  EXPECT_EQ(subscriber.version(), 0);
  EXPECT_EQ(subscriber.update(model), kLast);
  EXPECT_TRUE(model.is(kLast));
  EXPECT_EQ(channel.subscribe().update(model), kLast);
}

TEST_P(AnyChannel, CopiesWhatItPublishes) {
  Versioned learner(5);
  channel.publish(learner, 5);
  learner.set(6);
  subscriber.update(model);
  EXPECT_TRUE(model.is(5));
}

TEST_P(AnyChannel, RefusesAVersionThatIsNotNewer) {
  channel.publish(Versioned(5), 5);
  EXPECT_ERROR(channel.publish(Versioned(6), 5), invalid_argument, "version 5", "not newer");
  EXPECT_ERROR(channel.publish(Versioned(4), 4), invalid_argument, "version 4", "version 5");
  EXPECT_EQ(subscriber.update(model), 5);
  EXPECT_TRUE(model.is(5));
}

TEST_P(AnyChannel, LeavesAModelThatDoesNotFitAsItWas) {
  channel.publish(Versioned(1, 10), 1);
  EXPECT_ERROR(subscriber.update(model), mismatch, "version 1", "layers.0", "[4096]", "[10]");
  EXPECT_TRUE(model.is(99));
  Versioned narrow(0, 10);
  EXPECT_EQ(subscriber.update(narrow), 1);

  // The layout may change from one version to the next.
  for (const std::uint64_t width : {100'000, 200'000, 3}) {
    channel.publish(Versioned(width, width), *channel.version() + 1);
    Versioned fitting(0, width);
    EXPECT_TRUE(subscriber.update(fitting) && fitting.is(width));
  }
}

TEST_P(AnyChannel, TakesLoadOptions) {
  channel.publish({{"actor", iota({2})}, {"critic", iota({2}, 5)}}, 1);
  Tensor critic;
  subscriber.update(critic, {.top_level_key = "critic"});
  EXPECT_THAT(floats(critic), testing::ElementsAre(5, 6));
}

TEST_P(AnyChannel, CarriesPlainValuesTiesAndEveryShape) {
  const Tensor table = iota({2, 3}, 0, DType::bfloat16);
  channel.publish({{"in", table},
                   {"out", table},
                   {"none", Tensor()},
                   {"scalar", iota({}, 7)},
                   {"config", {{"rate", 0.5}, {"name", "a\xff"}, {3, std::nullopt}}}},
                  1);
  Checkpoint got;
  subscriber.update(got);
  EXPECT_EQ(got["in"].as<Tensor>().dtype(), DType::bfloat16);
  EXPECT_EQ(floats(got["out"].as<Tensor>()), floats(table));
  EXPECT_EQ(got["in"].as<TensorView>().data(), got["out"].as<TensorView>().data());
  EXPECT_EQ(got["none"].as<Tensor>().shape(), Shape{0});
  EXPECT_EQ(got["scalar"].as<int>(), 7);
  EXPECT_EQ(got["config.rate"].as<double>(), 0.5);
  EXPECT_EQ(got["config.name"].as<std::string>(), "a\xff");
  EXPECT_EQ(got["config"][3].kind(), Checkpoint::Kind::none);
}

TEST_P(AnyChannel, CarriesACheckpointWithObjectsAndCycles) {
  channel.publish(cyclic_checkpoint(), 1);
  Tensor weight;
  subscriber.update({{"thing.0", weight}});
  EXPECT_THAT(floats(weight), testing::ElementsAre(0, 1));
}

TEST_P(AnyChannel, WaitsForAVersionOrATimeout) {
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(subscriber.wait(model, 20ms), std::nullopt);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 20ms);
  EXPECT_EQ(subscriber.wait(model, -1s), std::nullopt);

  const std::jthread learner([&] {
    std::this_thread::sleep_for(10ms);
    channel.publish(Versioned(3), 3);
  });
  EXPECT_EQ(subscriber.wait(model, std::chrono::hours::max()), 3);
  EXPECT_TRUE(model.is(3));
}

TEST_P(AnyChannel, AHeldVersionStaysWholeAndHoldsNobodyUp) {
  channel.publish(Versioned(1), 1);
  Checkpoint held;
  subscriber.update(held);
  std::vector<TensorView> views;
  std::set<const void*> blocks;
  for (std::uint64_t version = 2; version < 50; ++version) {
    channel.publish(Versioned(version), version);
    views.clear();
    subscriber.update({{"layers", views}});
    blocks.insert(views[0].data());
  }
  EXPECT_LE(blocks.size(), 3) << "memory is reused";

  Channel::remove(name.text);
  channel = Channel();
  subscriber = channel.subscribe();
  load(model, held);
  EXPECT_TRUE(model.is(1));
  EXPECT_EQ(views[2].values<std::uint64_t>().back(), 49);
}

// Nothing but the tensors' bytes changes here, so a shared channel reuses what it has parsed.
TEST_P(AnyChannel, WhatIsKeptOfOneVersionNeverShowsAnother) {
  std::uint64_t version = 0;
  const auto publish = [&] {
    ++version;
    channel.publish({{"w", iota({2}, static_cast<float>(version))}}, version);
  };
  const auto follow = [&] {
    for (int i = 0; i < 4; ++i) {
      Tensor copy(DType::float32, {2});
      publish();
      subscriber.update({{"w", copy}});
      EXPECT_EQ(floats(copy)[0], version);
    }
    publish();
  };
  TensorView view;
  Checkpoint subtree;
  std::optional<Entry> entry;
  Tensor copy;
  follow();
  subscriber.update({{"w", view}});
  follow();
  subscriber.update(subtree);
  follow();
  subscriber.update(copy, {.where = [&](const Entry& shown) { return entry = shown, true; }});
  follow();
  EXPECT_EQ(view.values<float>()[0], 5);
  EXPECT_EQ(floats(subtree["w"].as<Tensor>())[0], 10);
  EXPECT_EQ(floats(entry.value().read())[0], 15);

  subscriber.update(copy);
  channel.publish({{"w", iota({2}, 3, DType::int32)}}, ++version);
  subscriber.update(copy);
  EXPECT_THAT(floats(copy), testing::ElementsAre(3, 4)) << "the same size, in another layout";
}

TEST_P(AnyChannel, NoUpdateIsTornOrStaleUnderRacingPublishers) {
  constexpr std::uint64_t kLast = 600;
  std::atomic<std::uint64_t> next = 1;
  const auto publish = [&] {
    Versioned learner;
    for (std::uint64_t version = next++; version <= kLast; version = next++) {
      learner.set(version);
      try {
        channel.publish(learner, version);
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("not newer"));
      }
    }
  };
  const auto follow = [&](std::chrono::milliseconds timeout) {
    Subscriber own = channel.subscribe();
    Versioned actor;
    for (std::uint64_t last = 0; last < kLast;) {
      const std::uint64_t known = channel.version().value_or(0);
      const std::uint64_t version = own.wait(actor, timeout).value_or(last);
      ASSERT_GE(version, std::max(known, last));
      ASSERT_TRUE(actor.is(version));
      last = version;
    }
  };
  const std::jthread threads[] = {std::jthread(follow, 0ms), std::jthread(follow, 1ms),
                                  std::jthread(follow, 1min), std::jthread(publish),
                                  std::jthread(publish)};
}

}  // namespace
}  // namespace statedict::test
