// A run's folder, and checkpoints that come through a reader. tests/reference has the rest.
#include <gmock/gmock.h>

#include <atomic>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace statedict::test {
namespace {

TEST(CheckpointFolder, GivesTheNewestThatVerifies) {
  const TempFolder root;
  const CheckpointFolder folder(root / "run", {.keep = 2});
  EXPECT_FALSE(folder.latest());
  for (const int step : {1, 2, 3})
    folder.save(step, {{"w", iota({1000}, static_cast<float>(step))}});
  EXPECT_FALSE(std::filesystem::exists(root / "run/step-000000001.pt"));
  std::vector<std::byte> bytes = read_file(root / "run/step-000000003.pt");
  bytes[bytes.size() / 2] ^= std::byte{1};
  write_file(root / "run/step-000000003.pt", bytes);
  const auto [step, checkpoint] = folder.latest().value_or(CheckpointFolder::Latest{});
  EXPECT_EQ(step, 2);
  EXPECT_EQ(floats(checkpoint["w"].as<Tensor>())[0], 2);
  EXPECT_THAT(checkpoint.notes(), testing::ElementsAre(testing::HasSubstr("step-000000003.pt")));
}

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
