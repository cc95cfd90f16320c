// A run's folder, and checkpoints that come through a reader. tests/reference has the rest.
#include <gmock/gmock.h>

#include <atomic>

#include "save/versions.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace statedict::test {
namespace {

void flip_a_byte(const std::filesystem::path& path) {
  std::vector<std::byte> bytes = read_file(path);
  bytes[bytes.size() / 2] ^= std::byte{1};
  write_file(path, bytes);
}

TEST(CheckpointFolder, GivesTheNewestThatVerifies) {
  const TempFolder root;
  const CheckpointFolder folder(root / "run", {.keep = 2});
  EXPECT_FALSE(folder.latest());
  for (const int step : {1, 2, 3})
    folder.save(step, {{"w", iota({1000}, static_cast<float>(step))}});
  EXPECT_FALSE(std::filesystem::exists(root / "run/step-000000001.pt"));
  flip_a_byte(root / "run/step-000000003.pt");
  const auto [step, checkpoint] = folder.latest().value_or(CheckpointFolder::Latest{});
  EXPECT_EQ(step, 2);
  EXPECT_EQ(floats(checkpoint["w"].as<Tensor>())[0], 2);
  EXPECT_THAT(checkpoint.notes(), testing::ElementsAre(testing::HasSubstr("step-000000003.pt")));
}

std::uint64_t latest_step(const TempFolder& root) {
  return CheckpointFolder(root.path()).latest().value().step;
}

// Each save is that of a new process, which knows nothing of the last.
void save_steps(const TempFolder& root, std::initializer_list<int> steps) {
  for (const int step : steps)
    CheckpointFolder(root.path(), {.keep = 2}).save(step, {{"w", iota({1000})}});
}

TEST(CheckpointFolder, FollowsARollbackAndDestroysNothing) {
  const TempFolder root;
  save_steps(root, {10, 30, 40, 20});
  EXPECT_EQ(latest_step(root), 20);
  save_steps(root, {21, 22, 30});
  EXPECT_EQ(latest_step(root), 30);
  EXPECT_THAT(names_in(root),
              testing::ElementsAre(".step-000000040.pt.abandoned", "step-000000022.pt",
                                   "step-000000030.pt", "step-000000040.pt"));
  flip_a_byte(root / "step-000000030.pt");
  flip_a_byte(root / "step-000000022.pt");
  EXPECT_ERROR(latest_step(root), corrupt, "3 steps", "afresh");
}

TEST(CheckpointFolder, CountsOnlyIntactSteps) {
  const TempFolder root;
  save_steps(root, {1, 2});
  flip_a_byte(root / "step-000000002.pt");
  save_steps(root, {3});
  EXPECT_EQ(names_in(root).size(), 3);
  save_steps(root, {4});
  EXPECT_THAT(names_in(root), testing::ElementsAre("step-000000003.pt", "step-000000004.pt"));
}

#ifndef _WIN32
TEST(CheckpointFolder, TakesNoOlderStepForOneThatCannotBeRead) {
  const TempFolder root;
  save_steps(root, {1});
  std::filesystem::create_symlink("unmounted/step.pt", root / "step-000000002.pt");
  EXPECT_ERROR(latest_step(root), io, "step-000000002.pt");
}

TEST(CheckpointFolder, ClearsWhatKilledSavesLeft) {
  const TempFolder root;
  for (const char* name :
       {"step-000000001.pt.partial", ".statedict-0123abcd-0.tmp", "mine.partial"})
    write_file(root / name, "PK");
  save_steps(root, {2});
  EXPECT_THAT(names_in(root), testing::ElementsAre("mine.partial", "step-000000002.pt"));
}

TEST(Sequential, KeepsPermissionsBetweenAFileAndShards) {
  namespace fs = std::filesystem;
  const TempFolder root;
  const fs::perms own = fs::perms::owner_read | fs::perms::owner_write;
  save(root / "m.pt", version(1));
  fs::permissions(root / "m.pt", own);
  for (const std::uint64_t size : {0, 16, 0}) {
    save(root / "m.pt", version(2), {.max_shard_size = size, .sequential = true});
    for (const std::string& name : names_in(root))
      EXPECT_EQ(fs::status(root / name).permissions(), own) << name;
  }
}
#endif

class CountingReader final : public Reader {
 public:
  explicit CountingReader(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {}

  [[nodiscard]] std::uint64_t size() const override { return bytes_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    std::ranges::copy(std::span(bytes_).subspan(offset, out.size()), out.begin());
    bytes_read += out.size();
  }

  mutable std::atomic<std::size_t> bytes_read = 0;

 private:
  std::vector<std::byte> bytes_;
};

TEST(Reader, IsAskedOnlyForWhatIsNeeded) {
  const auto reader = std::make_shared<CountingReader>(
      to_bytes({{"small", iota({2})}, {"large", iota({1'000'000})}}));
  EXPECT_THAT(floats(open(reader)["small"].as<Tensor>()), testing::ElementsAre(0, 1));
  EXPECT_LT(reader->bytes_read, 200'000);
  EXPECT_ERROR(open(std::filesystem::path("hf://org/model")), unsupported,
               "statedict::remote::open");
}

}  // namespace
}  // namespace statedict::test
