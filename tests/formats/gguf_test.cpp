// GGUF's blocks in C++. tests/reference/test_gguf.py has the container.
#include <gmock/gmock.h>
#include <hwy/targets.h>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace statedict::test {
namespace {

Checkpoint engines_file(const std::string& name) { return open(fixture("engines/" + name)); }

std::vector<std::uint8_t> stored_blocks(const std::string& type) {
  return engines_file("blocks.npz")[type].as<std::vector<std::uint8_t>>();
}

TEST(Gguf, EveryTypeDecodesAsThePackageDoesOnEveryCpu) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    const Comparison result =
        compare(engines_file("blocks.gguf"), engines_file("values.npz"), {.rtol = 0, .atol = 0});
    EXPECT_TRUE(result) << hwy::TargetName(target);
    EXPECT_EQ(result.values.size(), 24);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Gguf, ABlocksFieldMapsARanksPartAndSavesItAgain) {
  const TempFolder folder;
  save(folder / "all.gguf", {{"q", iota({4, 128})}, {"norm", iota({4})}},
       {.transforms = {transform::quantize("q", "Q8_0")}});
  const Checkpoint file = open(folder / "all.gguf");
  Blocks whole;
  load({{"q", whole}}, file, {.allow_unused = true});
  for (const std::int64_t axis : {0, 1}) {
    const std::vector steps = {transform::shard("q", axis, 1, 2)};
    std::map<std::string, Blocks> part;
    load(part, file, {.transforms = steps});
    const Blocks& q = part.at("q");
    EXPECT_EQ(q.type + ' ' + part.at("norm").type, "Q8_0 ");
    EXPECT_EQ(q.shape, axis == 0 ? Shape({2, 128}) : Shape({4, 64}));
    EXPECT_EQ(q.bytes.data(),
              static_cast<const char*>(whole.bytes.data()) + (axis == 0 ? 2 * 4 * 34 : 2 * 34));
    save(folder / "part.gguf", part);
    const Checkpoint saved = open(folder / "part.gguf");
    EXPECT_EQ(saved["q"].entries()[0].quantization(), "Q8_0");
    EXPECT_TRUE(compare(saved, transformed(file, steps), {.rtol = 0, .atol = 0}));
  }
  EXPECT_ERROR(load({{"q", whole}}, file, {.transforms = {transform::shard("q", 1, 0, 3)}}),
               mismatch, "blocks");
  whole.shape = {4, 96};
  EXPECT_ERROR(save(folder / "bad.gguf", {{"q", whole}}), invalid_argument, "Q8_0");
}

TEST(Gguf, ViewsOfBlocksHaveTheRightValues) {
  const LoadOptions options{
      .include = {"Q"},
      .transforms = {transform::slice("Q", 1, 5, 100, 3), transform::transpose("Q")},
      .precision = DType::bfloat16};
  std::map<std::string, Tensor> decoded;
  std::map<std::string, Tensor> expected;
  load(decoded, engines_file("blocks.gguf"), options);
  load(expected, engines_file("values.npz"), options);
  EXPECT_TRUE(compare(decoded, expected, {.rtol = 0, .atol = 0}));
}

TEST(Gguf, AFieldTakesTheBlocksAsTheyLie) {
  const std::vector<std::byte> bytes = read_file(fixture("engines/blocks.gguf"));
  const Checkpoint file = open(bytes);
  TensorView view;
  TensorView plain;
  std::vector<std::uint8_t> flat;
  std::array<std::uint8_t, 12> halves{};
  load({{"Q4_K", blocks(view)}, {"Q8_0", blocks(flat)}, {"F16", blocks(plain)}}, file);
  EXPECT_EQ(view.shape(), Shape({6, 4 * 144}));
  const auto* const first = static_cast<const std::byte*>(view.data());
  EXPECT_TRUE(first > bytes.data() && first < &bytes.back());
  const auto* const codes = static_cast<const std::uint8_t*>(view.data());
  EXPECT_EQ(std::vector(codes, codes + view.numel()), stored_blocks("Q4_K"));
  EXPECT_EQ(flat, stored_blocks("Q8_0"));
  EXPECT_EQ(plain.dtype(), DType::float16);
  load({{"F16", blocks(halves)}}, file);
  EXPECT_THAT(std::vector(halves.begin(), halves.begin() + 4), testing::ElementsAre(0, 0, 0, 0x3c));
  EXPECT_EQ(file.metadata()["llama.block_count"].as<int>(), 2);
  EXPECT_EQ(file.metadata()["tokens"][1].as<std::string>(), "bc");
}

TEST(Gguf, BlocksSurviveSnapshotsAndRulesThatKeepThemWhole) {
  const Checkpoint copy = snapshot(engines_file("blocks.gguf"));
  EXPECT_EQ(copy["Q4_K"].entries()[0].quantization(), "Q4_K");
  EXPECT_EQ(copy["F16"].entries()[0].quantization(), "");
  std::vector<std::uint8_t> joined;
  load({{"w", blocks(joined)}}, copy,
       {.transforms = {transform::split("^Q8_0$", {"left", "right"}, 1),
                       transform::concatenate("left", {"right"}, "w", 1)}});
  EXPECT_EQ(joined, stored_blocks("Q8_0"));
  Tensor cut;
  for (const Transform& rule :
       {transform::transpose("Q8_0"), transform::slice("Q8_0", 1, 16, 48)}) {
    EXPECT_ERROR(load({{"Q8_0", blocks(cut)}}, copy, {.transforms = {rule}}), mismatch, "blocks");
  }
}

TEST(Engines, ACutFileIsAnErrorAndNoFlippedByteCrashes) {
  for (const char* const name : {"gguf/Q4_K", "onnx/INT4"}) {
    std::vector<std::byte> bytes = read_file(fixture(std::string("engines/seeds/") + name));
    const auto read_all =
        [](std::span<const std::byte> file) -> std::optional<std::vector<std::byte>> {
      try {
        return to_bytes(open(file, {.limits = {.expanded_bytes = 1 << 20}, .recover_names = true}));
      } catch (const Error&) {
        return std::nullopt;
      }
    };
    const auto whole = read_all(bytes);
    ASSERT_TRUE(whole);
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      // Only padding, or what follows the graph, can be lost without an error.
      EXPECT_EQ(read_all(std::span(bytes).first(at)).value_or(*whole), *whole)
          << name << " cut at " << at;
      bytes[at] ^= std::byte{0x81};
      read_all(bytes);
      bytes[at] ^= std::byte{0x81};
    }
  }
}

}  // namespace
}  // namespace statedict::test
