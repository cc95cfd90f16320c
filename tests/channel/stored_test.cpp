// Channels in a store.
#include <gmock/gmock.h>

#include <thread>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"
#include "support/versioned.hpp"

namespace statedict::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

// A folder that tells which files are opened, and lets a test step in.
class WatchedStore final : public Store {
 public:
  [[nodiscard]] Kind kind_of(const std::string& name) const override {
    return inner_->kind_of(name);
  }
  [[nodiscard]] std::shared_ptr<const Reader> open(const std::string& name) const override {
    if (name.ends_with(".delta")) {
      opened.push_back(std::to_string(std::stoi(name.substr(8))) +
                       (name.ends_with(".whole.delta") ? " whole" : ""));
      if (before_open) std::exchange(before_open, nullptr)();
    }
    return inner_->open(name);
  }
  [[nodiscard]] std::vector<std::string> list(const std::string& name) const override {
    return inner_->list(name);
  }
  void write(const std::string& name, const Reader& bytes) override { inner_->write(name, bytes); }
  void remove(const std::string& name) override { inner_->remove(name); }
  bool write_if(const std::string& name, const std::string& old, const std::string& text) override {
    if (before_commit) std::exchange(before_commit, nullptr)();
    return inner_->write_if(name, old, text);
  }

  TempFolder folder;
  mutable std::vector<std::string> opened;
  mutable std::function<void()> before_open;
  std::function<void()> before_commit;

 private:
  std::shared_ptr<Store> inner_ = folder_store(folder.path());
};

// Each tensor has two chunks. From version to version few elements change, and all of the bias.
struct Drifting {
  Tensor q = iota({200, 400});
  Tensor k = iota({200, 400}, 5);
  Tensor bias = iota({7});
  std::int64_t step = 0;
  STATEDICT_FIELDS(Drifting, q, k, bias, step)

  explicit Drifting(std::int64_t version = 0) : bias(iota({7}, 1 + static_cast<float>(version))) {
    while (step < version) {
      for (std::int64_t i = ++step; i < q.numel(); i += 997) {
        q.values<float>()[i] *= -1.5F;
        k.values<float>()[i] *= 3;
      }
    }
  }
};

template <class Model>
std::string digest_of_model(const Model& model) {
  return snapshot(model).digest();
}

class StoredChannel : public testing::Test {
 protected:
  void publish(std::int64_t first, std::int64_t last, const SaveOptions& options = {}) {
    for (; first <= last; ++first) channel.publish(Drifting(first), first, options);
  }

  // The files that the update opened.
  template <class Model = Dict>
  std::vector<std::string> update(Model&& model, std::uint64_t version,
                                  const LoadOptions& options = {}) {
    store->opened.clear();
    EXPECT_EQ(subscriber.update(std::forward<Model>(model), options), version);
    return store->opened;
  }

  [[nodiscard]] std::vector<fs::path> files_of(std::string_view start) const {
    std::vector<fs::path> files;
    for (const fs::path& file : fs::directory_iterator(store->folder.path())) {
      if (file.filename().string().starts_with(start)) files.push_back(file);
    }
    return files;
  }

  std::shared_ptr<WatchedStore> store = std::make_shared<WatchedStore>();
  Channel channel = Channel::stored(store, {.whole_every = 4});
  Subscriber subscriber = Channel::stored(store).subscribe();
  Drifting actor;
};

TEST_F(StoredChannel, ASubscriberThatKeepsUpReadsOnlyDeltas) {
  EXPECT_EQ(subscriber.update(actor), std::nullopt);
  publish(0, 0);
  EXPECT_THAT(update(actor, 0), ElementsAre("0 whole"));
  const void* const memory = actor.q.data();
  for (int version = 1; version < 10; ++version) {
    publish(version, version);
    EXPECT_THAT(update(actor, version), ElementsAre(std::to_string(version)));
    EXPECT_EQ(digest_of_model(actor), digest_of_model(Drifting(version)));
  }
  EXPECT_EQ(subscriber.update(actor), std::nullopt);
  EXPECT_EQ(actor.q.data(), memory);
  // The whole versions 4 and 8, and the deltas 5 to 9.
  EXPECT_EQ(files_of("version-").size(), 7);
  EXPECT_EQ(open(store->folder.path()).digest(), digest_of_model(actor));
}

TEST_F(StoredChannel, ALateSubscriberTakesTheCheapestWay) {
  publish(0, 1);
  EXPECT_THAT(update(actor, 1), ElementsAre("0 whole", "1"));
  publish(2, 5);
  EXPECT_THAT(update(actor, 5), ElementsAre("2", "3", "4", "5"));
  publish(6, 13);
  EXPECT_THAT(update(actor, 13), ElementsAre("12 whole", "13"));
  publish(14, 14);
  store->before_open = [&] { publish(15, 24); };
  EXPECT_THAT(update(actor, 24), ElementsAre("14", "24 whole"));
  EXPECT_EQ(digest_of_model(actor), digest_of_model(Drifting(24)));
}

TEST_F(StoredChannel, AModelThatWasChangedIsLoadedWhole) {
  publish(0, 0);
  update(actor, 0);
  for (int version = 1; version < 4; ++version) {
    publish(version, version);
    actor.k.values<float>()[version * 25'000] += 1;
    update(actor, version);
    EXPECT_EQ(digest_of_model(actor), digest_of_model(Drifting(version)));
  }
}

TEST_F(StoredChannel, DamageLeavesTheModelAsItWasUntilAWholeVersionMendsIt) {
  publish(0, 0);
  update(actor, 0);
  publish(1, 1);
  const fs::path file = files_of("version-000000001").at(0);
  const std::vector<std::byte> good = read_file(file);
  // The last bytes are the bias's record, and those before them belong to k.
  for (std::size_t back = 1; back < 400; back += 13) {
    std::vector<std::byte> bytes = good;
    bytes[bytes.size() - back] ^= std::byte{1};
    write_file(file, bytes);
    EXPECT_THROW(subscriber.update(actor), Error) << back;
    ASSERT_EQ(digest_of_model(actor), digest_of_model(Drifting(0))) << back;
  }
  Channel::stored(store).publish(Drifting(2), 2);
  EXPECT_THAT(update(actor, 2), ElementsAre("2 whole"));
}

TEST_F(StoredChannel, AValueThatDoesNotFitTakesThePatchesBack) {
  std::int8_t step = 0;
  const Bindings model{{"q", actor.q}, {"k", actor.k}, {"bias", actor.bias}, {"step", step}};
  publish(0, 0);
  update(Bindings(model), 0);
  publish(200, 200);
  EXPECT_ERROR(subscriber.update(Bindings(model)), range, "version 200");
  EXPECT_EQ(digest_of_model(actor), digest_of_model(Drifting(0)));
}

TEST_F(StoredChannel, PatchesThroughStepsWiderTypesAndDevices) {
  const LoadOptions options{
      .transforms = {transform::concatenate("^q$", {"k"}, "qk", 0), transform::transpose("qk")}};
  const auto device = std::make_shared<TestDevice>(400 * 400 * sizeof(float));
  Buffer qk{device->pointer(), DType::float32, {400, 400}, {}, device};
  const Bindings model{{"qk", qk}, {"bias", actor.bias}, {"step", actor.step}};
  for (int version = 0; version < 4; ++version) {
    publish(version, version, {.precision = DType::bfloat16});
    // Too small a change for bfloat16 to show.
    device->memory[8] ^= std::byte{1};
    EXPECT_EQ(update(Bindings(model), version, options).size(), 1);
    Tensor expected;
    load({{"qk", expected}}, open(store->folder.path()), {.transforms = options.transforms});
    EXPECT_EQ(floats(snapshot(qk).as<Tensor>()), floats(expected));
  }
}

TEST_F(StoredChannel, WhatCannotBePatchedIsReadFromFilesThatStayOpen) {
  const LoadOptions options{.transforms = {transform::slice("q", 0, 10, 20)}};
  actor.q = Tensor();
  for (int version = 0; version < 3; ++version) {
    publish(version, version);
    EXPECT_EQ(update(actor, version, options).size(), 1);
    EXPECT_EQ(digest_of_model(actor),
              transformed(snapshot(Drifting(version)), options.transforms).digest());
  }
  Checkpoint kept;
  publish(3, 3);
  update(kept, 3);
  std::error_code ignored;  // Windows keeps the folder itself while files of it are open.
  fs::remove_all(store->folder.path(), ignored);
  EXPECT_EQ(kept.digest(), digest_of_model(Drifting(3)));
  EXPECT_ERROR(subscriber.update(kept), not_found, "was removed");
}

TEST_F(StoredChannel, TiesMayComeAndGo) {
  for (int version = 0; version < 6; ++version) {
    const Drifting now(version);
    const Tensor& second = version / 2 == 1 ? now.k : now.q;
    channel.publish({{"a", now.q}, {"b", second}}, version);
    // A field that becomes tied holds no base for the tensor that it now gets.
    EXPECT_EQ(update({{"a", actor.q}, {"b", actor.k}}, version).size(), version == 4 ? 2 : 1);
    EXPECT_EQ(floats(actor.q), floats(now.q));
    EXPECT_EQ(floats(actor.k), floats(second));
  }
}

TEST_F(StoredChannel, OfTwoRacingPublishersOneLosesAndCanGoOn) {
  publish(0, 1);
  update(actor, 1);
  store->before_commit = [&] { Channel::stored(store).publish(Drifting(2), 2); };
  EXPECT_ERROR(publish(3, 3), invalid_argument, "another publisher", "version 2");
  EXPECT_THAT(files_of("version-000000003"), ElementsAre());
  EXPECT_ERROR(publish(2, 2), invalid_argument, "not newer");
  publish(3, 3);
  EXPECT_THAT(update(actor, 3), ElementsAre("2", "3"));
  EXPECT_EQ(digest_of_model(actor), digest_of_model(Drifting(3)));
}

TEST_F(StoredChannel, WhatAKilledPublisherLeftIsRemoved) {
  publish(0, 0);
  store->before_commit = [] { throw Error(ErrorKind::io, "killed"); };
  EXPECT_ERROR(publish(1, 1), io, "killed");
  EXPECT_EQ(channel.version(), 0);
  Channel::stored(store).publish(Drifting(1), 1);
  EXPECT_EQ(files_of("version-000000001").size(), 1);
}

TEST(StoredFolder, RacingThreadsNeverTearAVersion) {
  const TempFolder folder;
  constexpr std::uint64_t kLast = 30;
  const auto publisher = [&] {
    const Channel channel = Channel::stored(folder.path(), {.whole_every = 2});
    for (std::uint64_t next = 1; next <= kLast; next = channel.version().value_or(0) + 1) {
      try {
        channel.publish(Versioned(next), next);
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::invalid_argument) << error.what();
      }
    }
  };
  const std::jthread first(publisher);
  const std::jthread second(publisher);
  Subscriber subscriber = Channel::stored(folder.path()).subscribe();
  Versioned model;
  for (std::uint64_t last = 0; last < kLast;) {
    const std::uint64_t version = subscriber.wait(model, std::chrono::seconds(30)).value();
    ASSERT_GT(version, std::exchange(last, version));
    ASSERT_TRUE(model.is(version));
  }
}

}  // namespace
}  // namespace statedict::test
