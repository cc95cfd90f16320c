// The path holds one whole checkpoint beside other saves and readers too.
#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "save/versions.hpp"
#include "support/errors.hpp"
#include "support/system.hpp"

namespace statedict::test {
namespace {

void save_version(const std::filesystem::path& path, int number, std::uint64_t shard_size,
                  bool overwrite = true) {
  save(path, version(static_cast<float>(number)),
       {.max_shard_size = shard_size, .overwrite = overwrite, .durable = false});
}

TEST(BesideOthers, OfTwoSavesOneWinsWhole) {
  for (const char* name : {"model.pt", "model.safetensors"}) {
    const TempFolder folder;
    for (int round = 0; round < 90; ++round) {
      const std::array<std::uint64_t, 2> sizes = {16, std::uint64_t{16} * (round % 3)};
      std::atomic<int> ready = 0;  // MinGW's std::barrier can miss its wake-up.
      const auto write = [&](int which) {
        for (++ready; ready < 2;) std::this_thread::yield();
        save_version(folder / name, 2 * round + which, sizes[which]);
      };
      std::thread other(write, 1);
      write(0);
      other.join();
      const int winner = version_at(folder.path()) - 2 * round;
      ASSERT_THAT(winner, testing::AnyOf(0, 1));
      const TempFolder alone;
      save_version(alone / name, 0, sizes[winner]);
      ASSERT_EQ(names_in(folder), names_in(alone));
    }
  }
}

TEST(BesideOthers, OfTwoSavesThatMayNotOverwriteOneFails) {
  for (int round = 0; round < 60; ++round) {
    const TempFolder folder;
    std::atomic<int> winners = 0;
    const auto write = [&](int number, std::uint64_t shard_size) {
      try {
        save_version(folder / "model.pt", number, shard_size, false);
        winners += number;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("exists already"));
      }
    };
    std::thread other(write, 1, 16);
    write(2, round % 2 * 32);
    other.join();
    ASSERT_EQ(version_at(folder.path()), winners);
  }
}

TEST(BesideOthers, AReaderGetsOneVersion) {
  const TempFolder folder;
  save_version(folder / "model.pt", 0, 16);
  std::atomic<bool> writing = true;
  std::thread writer([&] {
    for (int number = 1; number <= 400; ++number)
      save_version(folder / "model.pt", number, number % 8 == 0 ? 0 : 16);
    writing = false;
  });
  int read = 0;
  int refused = 0;
  for (; writing || read == 0; ++read) {
    try {
      EXPECT_GE(version_at(read % 2 == 0 ? folder.path() : folder / "model.pt"), 0);
    } catch (const Error&) {
      ++refused;  // Allowed, for a save that fell between two looks at the folder.
    }
  }
  writer.join();
  EXPECT_LE(refused, read / 4);
}

TEST(BesideOthers, ASaveThatIsUnderWayIsNotTakenForAKilledOne) {
  const TempFolder folder;
  bool interrupted = false;
  const auto save_meanwhile = [&](std::uint64_t done, std::uint64_t total) {
    if (done > total * 3 / 4 && !std::exchange(interrupted, true))
      save_version(folder / "model.pt", 1, 16);
  };
  save(folder / "model.pt", std::vector<Tensor>(200, iota({1})),
       {.max_shard_size = 4, .durable = false, .progress = save_meanwhile});
  EXPECT_TRUE(interrupted);
  EXPECT_EQ(open(folder.path()).entries().size(), 200);
  EXPECT_EQ(names_in(folder).size(), 201);
}

TEST(BesideOthers, AnOpenCheckpointOfManyShardsOutlivesASave) {
  const TempFolder folder;
  const SaveOptions options{.max_shard_size = 4, .durable = false};
  save(folder.path(), std::vector<Tensor>(300, iota({1}, 1)), options);
  const FewDescriptors few(256);
  const Checkpoint old = open(folder.path());
  save(folder.path(), std::vector<Tensor>(300, iota({1}, 2)), options);
  EXPECT_TRUE(compare(old, std::vector<Tensor>(300, iota({1}, 1))));
  save(folder / "model.safetensors", iota({1}), {.durable = false});
  EXPECT_EQ(old[299].as<TensorView>().to_vector<int>(), std::vector{1});
}

TEST(BesideOthers, PyTorchShardsOfTwoSavesDoNotMix) {
  const TempFolder a;
  const TempFolder b;
  save_version(a / "model.pt", 1, 16);
  save_version(b / "model.pt", 2, 16);
  std::filesystem::rename(b / "model-00002-of-00003.pt", a / "model-00002-of-00003.pt");
  EXPECT_ERROR(open(a.path()), checksum, "model-00002-of-00003.pt", "different save");
}

}  // namespace
}  // namespace statedict::test
