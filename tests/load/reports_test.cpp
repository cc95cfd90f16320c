// What a load or a save says of values that it could not keep, and of fields that overlap.
#include <gmock/gmock.h>

#include <Eigen/Core>
#include <random>

#include "statedict/eigen.hpp"
#include "support/errors.hpp"
#include "support/tensors.hpp"

namespace statedict::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(Reports, CountUnderflowToZero) {
  const Checkpoint file = checkpoint_of({{"v", tensor_of<double>({1e-60, 1e-10, 0, 1})}});
  std::vector<float> narrow;
  EXPECT_THAT(load({{"v", narrow}}, file).underflowed, ElementsAre(testing::Pair("v", 1)));
  SaveReport report;
  EXPECT_THAT(to_bytes(file, {.precision = DType::float16}, &report), testing::Not(IsEmpty()));
  EXPECT_THAT(report.underflowed, ElementsAre(testing::Pair("v", 2)));
}

TEST(Reports, HaveTheMetadataAndIdlePatterns) {
  const Checkpoint file = open(
      to_bytes({{"w", iota({2})}}, {.format = Format::safetensors, .metadata = {{"a.b", "4"}}}));
  EXPECT_EQ(file.metadata()["a.b"].as<std::string>(), "4");
  EXPECT_THAT(file.notes(), IsEmpty());
  Tensor w;
  EXPECT_THAT(load({{"w", w}}, file, {.remap = {{"typo", "x"}}}).notes,
              ElementsAre(HasSubstr("'typo' matches nothing")));
}

TEST(Overlaps, AreAnErrorJustWhereTheFileDisagrees) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<float> arena(24, -1);
    std::vector<float> wanted = arena;
    Dict model;
    Dict file;
    bool agree = true;
    for (const char* name : {"a", "b", "c", "d"}) {
      const std::int64_t size = 1 + random() % 8;
      const std::int64_t offset = random() % (arena.size() - size + 1);
      Tensor values = iota({size}, static_cast<float>(offset));
      if (random() % 3 == 0) values.values<float>()[random() % size] = 99;
      for (std::int64_t i = 0; i < size; ++i) {
        const float before = std::exchange(wanted[offset + i], values.values<float>()[i]);
        agree = agree && (before == -1 || before == wanted[offset + i]);
      }
      model.add(name, std::span(arena).subspan(offset, size));
      file.add(name, std::move(values));
    }
    const Checkpoint source = checkpoint_of(std::move(file));
    if (agree) {
      EXPECT_THAT(load(model, source).notes, IsEmpty());
      EXPECT_EQ(arena, wanted);
    } else {
      EXPECT_ERROR(load(model, source), mismatch, "their values differ");
      EXPECT_THAT(arena, testing::Each(-1));
    }
  }
}

TEST(Overlaps, OfTwoDtypesAreComparedAsBytes) {
  std::array<std::uint32_t, 2> words{};
  const std::span bytes(reinterpret_cast<std::uint8_t*>(words.data()) + 3, 2);
  const auto file = [](std::uint8_t last) {
    return checkpoint_of({{"words", tensor_of<std::uint32_t>({0x01000000, 2})},
                          {"bytes", tensor_of<std::uint8_t>({1, last})}});
  };
  EXPECT_ERROR(load({{"words", words}, {"bytes", bytes}}, file(3)), mismatch, "overlaps", "words");
  load({{"words", words}, {"bytes", bytes}}, file(2));
  EXPECT_THAT(words, ElementsAre(0x01000000, 2));
}

TEST(Overlaps, OfStridedFieldsAreAnErrorWhereTheFileDisagrees) {
  Eigen::MatrixXf matrix(6, 4);
  const Checkpoint file = checkpoint_of({{"q", iota({3, 4})}, {"k", iota({3, 4})}});
  EXPECT_THAT(load({{"q", matrix.topRows(3)}, {"k", matrix.bottomRows(3)}}, file).notes, IsEmpty());
  const Eigen::MatrixXf before = matrix;
  EXPECT_ERROR(load({{"q", matrix.topRows(3)}, {"k", matrix.middleRows(2, 3)}}, file), mismatch,
               "q", "overlaps");
  EXPECT_EQ(matrix, before);
  load({{"q", matrix.topRows(3)}, {"k", matrix.middleRows(2, 3)}},
       checkpoint_of({{"q", iota({3, 4})}, {"k", iota({3, 4}, 8)}}));
  EXPECT_EQ(matrix(4, 3), 19);
}

}  // namespace
}  // namespace statedict::test
