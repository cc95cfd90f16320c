// What rules keep of ties, and how often they run.
#include <gmock/gmock.h>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"
#include "tree/subtree.hpp"

namespace statedict::test {
namespace {

bool are_tied_in(const Checkpoint& file) {
  const std::vector<Entry>& entries = file.entries();
  return entries.size() == 2 && detail::are_tied(*detail::Internal::tensor(entries[0]),
                                                 *detail::Internal::tensor(entries[1]));
}

Tensor doubled(Tensor tensor) {
  for (float& value : tensor.values<float>()) value *= 2;
  return tensor;
}

TEST(Rules, TiedTensorsStayTied) {
  using namespace transform;
  const Tensor v = iota({4, 6}, 1);
  const Tensor g = iota({4, 1}, 1);
  const Tensor other = iota({4, 6}, 1);
  const Transform fold = fold_weight_norm();
  const Transform join = concatenate("w_v", {"w_g"}, "w", 1);
  for (const std::vector<Transform>& rules : std::vector<std::vector<Transform>>{
           {join},
           {join, reshape("w", {-1})},
           {join, transpose("w"), reshape("w", {2, -1})},
           {fold},
           {fold, transpose("w"), reshape("w", {-1})},
           {join, apply("w", doubled)},
           {fold, apply("w", doubled), transpose("w"), apply("w", doubled)}}) {
    const SaveOptions options{.transforms = rules, .precision = DType::float16};
    EXPECT_TRUE(are_tied_in(
        open(to_bytes({{"a.w_v", v}, {"a.w_g", g}, {"b.w_v", v}, {"b.w_g", g}}, options))));
    EXPECT_FALSE(are_tied_in(
        open(to_bytes({{"a.w_v", v}, {"a.w_g", g}, {"b.w_v", other}, {"b.w_g", g}}, options))));
  }
}

TEST(Rules, DifferentRulesUntie) {
  const Tensor w = iota({4, 4});
  const Checkpoint file =
      open(to_bytes({{"a", w}, {"b", w}},
                    {.transforms = {transform::transpose("a"), transform::reshape("a|b", {-1})}}));
  EXPECT_EQ(floats(file["a"].as<Tensor>())[1], 4);
  EXPECT_EQ(floats(file["b"].as<Tensor>())[1], 1);
}

TEST(Rules, ApplyRunsOnceWhileTheRootIsSearched) {
  const Checkpoint run =
      checkpoint_of({{"run", {{"model", {{"module._orig_mod.w", iota({2, 3})}}}}}});
  int calls = 0;
  const auto count = [&](Tensor tensor) {
    ++calls;
    return doubled(std::move(tensor));
  };
  Tensor w;
  load({{"w", w}}, run,
       {.transforms = {transform::transpose("w"), transform::reshape("w", {6}),
                       transform::apply("w", count)}});
  EXPECT_THAT(floats(w), testing::ElementsAre(0, 6, 2, 8, 4, 10));
  EXPECT_EQ(calls, 1);
}

TEST(Rules, ADistributedCheckpointIsReadOnceWithoutChecksums) {
  const Checkpoint file = open(fixture("distributed/special/large"), {.verify_checksums = false});
  Tensor w(DType::float32, {300, 1000});
  const std::int64_t before = bytes_read_so_far();
  load({{"w", w}}, file, {.verify_checksums = false});
  EXPECT_LT(bytes_read_so_far() - before, w.nbytes() * 3 / 2);
  EXPECT_TRUE(floats(w) == floats(iota({300, 1000})));
}

TEST(OnePass, ReadsOnceAndStillFindsDamage) {
  const TempFolder folder;
  const Tensor values = iota({300, 1000});
  for (const char* name : {"w.pt", "w.safetensors"}) {
    save(folder / name, {{"w", values}});
    Tensor w(DType::float32, values.shape());
    const std::int64_t before = bytes_read_so_far();
    load({{"w", w}}, folder / name, {.all_or_nothing = false});
    EXPECT_LT(bytes_read_so_far() - before, w.nbytes() * 3 / 2);
    EXPECT_TRUE(floats(w) == floats(values));

    std::vector<std::byte> bytes = read_file(folder / name);
    bytes[bytes.size() / 2] ^= std::byte{1};
    EXPECT_ERROR(load({{"w", w}}, open(bytes), {.all_or_nothing = false}), checksum,
                 "partly written");
    Tensor part(DType::float64, {1000, 300});
    EXPECT_ERROR(load({{"w", transposed(part)}}, open(bytes), {.all_or_nothing = false}), checksum,
                 "partly written");
    EXPECT_ERROR(soft_update({{"w", w}}, open(bytes), 0.5, {.all_or_nothing = false}), checksum);
  }
}

}  // namespace
}  // namespace statedict::test
