#include "transfer/transfer.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "base/crc32.hpp"
#include "support/errors.hpp"
#include "support/seeds.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"
#include "transfer/support.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// Strides that give each element a place of its own, in a random order and with random gaps.
Shape scattered_strides(const Shape& shape, std::mt19937& random) {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  Shape strides(shape.size());
  std::int64_t stride = random() % 4 == 0 ? 2 : 1;
  for (const std::size_t axis : order) {
    strides[axis] = stride;
    stride = stride * shape[axis] + (random() % 4 == 0 ? random() % 1500 : 0);
  }
  return strides;
}

void check_copy(const Shape& shape, const Shape& from, const Shape& to, bool widen,
                bool on_device) {
  const auto source = std::make_shared<Counting>(*checked_span(shape, from) + 5);
  const StoragePtr storage = storage_of(source);
  const TensorPtr tensor = shared(strided_tensor(storage, DType::int32, shape, from, 12));
  const DType dtype = widen ? DType::int64 : DType::int32;
  Tensor out(dtype, {*checked_span(shape, to)});
  const auto device = std::make_shared<test::TestDevice>(out.nbytes());
  Transfer transfer({.threads = 3});
  transfer.copy("t", tensor,
                on_device ? Buffer{device->pointer(), dtype, shape, to, device}
                          : Buffer{out.data(), dtype, shape, to});
  transfer.run();
  if (on_device) std::memcpy(out.data(), device->memory.data(), out.nbytes());

  std::vector<std::int64_t> expected(out.numel());
  const std::vector<std::int64_t> sources = offsets(shape, from, 3);
  const std::vector<std::int64_t> places = offsets(shape, to);
  for (std::size_t i = 0; i < places.size(); ++i) expected[places[i]] = sources[i];
  ASSERT_TRUE(static_cast<bool>(out.to_vector<std::int64_t>() == expected));
  ASSERT_TRUE(storage->verified());
  ASSERT_TRUE(static_cast<bool>(values_of(*tensor) == sources));
}

TEST(Transfer, WritesTheSamePastTheCache) {
  const auto source = std::make_shared<Counting>(1'500'007);
  const StoragePtr storage = storage_of(source);
  const Shape shape{std::ssize(source->values)};
  std::vector<std::int32_t> out(source->values.size());
  Transfer transfer({.threads = 2});
  transfer.write_past_cache();
  transfer.copy("t", shared(strided_tensor(storage, DType::int32, shape, Shape{1}, 0)),
                Buffer{out.data(), DType::int32, shape});
  transfer.run();
  EXPECT_TRUE(out == source->values);
  EXPECT_TRUE(storage->verified());
}

TEST(Transfer, CopiesBetweenAnyStrides) {
  test::for_each_seed([](std::mt19937_64& seeds) {
    std::mt19937 random(static_cast<unsigned>(seeds()));
    const bool widen = seeds() % 2 == 0;
    const bool on_device = seeds() % 2 == 0;
    Shape shape(random() % 5);
    for (std::int64_t& extent : shape) extent = 1 + random() % 7;
    Shape from = scattered_strides(shape, random);
    // A source may also repeat and overlap.
    for (std::int64_t& stride : from) stride = random() % 5 == 0 ? random() % 3 : stride;
    check_copy(shape, from, scattered_strides(shape, random), widen, on_device);
  });
}

TEST(Transfer, CutsLargeCopiesIntoTiles) {
  check_copy({1500, 1501}, {1501, 1}, {1, 1500}, false, false);
  check_copy({70, 9000}, {9000, 1}, {1, 70}, true, false);
  check_copy({3, 200'000}, {1, 3}, {200'000, 1}, false, true);
  check_copy({3, 300, 700}, {210'000, 700, 1}, {210'000, 1, 300}, true, false);
  check_copy({700, 600}, {0, 1}, {600, 1}, false, false);
  check_copy({300'000}, {2}, {1}, true, false);
}

TEST(Transfer, ViewsComposeLikeTheirIndexArithmetic) {
  const LazyTensor base =
      dense_tensor(storage_of(std::make_shared<Counting>(24)), DType::int32, {2, 3, 4});
  const LazyTensor swapped = permute(base, Shape{2, 0, 1});
  EXPECT_EQ(values_of(swapped), offsets({4, 2, 3}, {1, 12, 4}));
  EXPECT_EQ(values_of(reshape(swapped, {-1, 6})), offsets({4, 2, 3}, {1, 12, 4}));
  EXPECT_EQ(values_of(slice(base, -1, 1, 4, 2)), offsets({2, 3, 2}, {12, 4, 2}, 1));

  const std::vector<TensorPtr> parts = {shared(slice(base, 2, 0, 1)), shared(slice(base, 2, 1, 1)),
                                        shared(slice(base, 2, 1, 4))};
  const LazyTensor joined = concatenate(parts, 2);
  EXPECT_EQ(values_of(joined), values_of(base));
  EXPECT_EQ(values_of(permute(joined, Shape{2, 0, 1})), values_of(swapped));
  EXPECT_EQ(values_of(slice(joined, 2, 0, 4, 3)), values_of(slice(base, 2, 0, 4, 3)));
  EXPECT_EQ(values_of(transpose(reshape(joined, {6, 4}), 0, 1)), offsets({4, 6}, {1, 4}));
  EXPECT_ERROR(reshape(base, {5, -1}), mismatch, "[2, 3, 4]", "[5, -1]");
  EXPECT_ERROR(permute(base, Shape{0, 0, 1}), mismatch, "[0, 0, 1]");
  EXPECT_ERROR(slice(base, 1, 0, 4), mismatch, "0:4:1");
}

TEST(Transfer, FindsAFlippedBitThatNoViewCovers) {
  for (const std::size_t flipped : {0, 40'000, 99'999}) {
    const auto source = std::make_shared<Counting>(100'000);
    const TensorPtr view = shared(dense_tensor(storage_of(source), DType::int32, {30'000}, 400));
    source->values[flipped] ^= 1;
    EXPECT_ERROR(read_tensor("fc.weight", view, DType::int32), checksum, "fc.weight",
                 "counting.bin");
    EXPECT_EQ(read_tensor("t", view, DType::int32, {.verify_checksums = false}).numel(), 30'000);
  }
}

TEST(Transfer, ChecksAStorageOnceForManyViews) {
  const auto source = std::make_shared<Counting>(100'000);
  const StoragePtr storage = storage_of(source);
  for (std::uint64_t i = 0; i < 50; ++i) {
    read_tensor("t", shared(dense_tensor(storage, DType::int32, {10}, 4000 * i)), DType::int32);
  }
  EXPECT_LE(source->bytes_read, source->size() + 2000);
}

TEST(Transfer, ReadsEachByteOnceWhileChecking) {
  const auto source = std::make_shared<Counting>(6'000'000);
  const StoragePtr storage = storage_of(source);
  const TensorPtr matrix =
      shared(transpose(dense_tensor(storage, DType::int32, {3000, 2000}), 0, 1));
  Tensor out(DType::int32, matrix->shape);
  std::vector<std::uint64_t> reported;
  Transfer transfer({.threads = 2, .progress = [&](auto done, auto) { reported.push_back(done); }});
  transfer.copy("t", matrix, buffer_of(out));
  transfer.run();
  EXPECT_TRUE(storage->verified());
  EXPECT_EQ(source->bytes_read, source->size());
  EXPECT_TRUE(std::ranges::is_sorted(reported));
  EXPECT_EQ(reported.back(), source->size());
}

TEST(Transfer, StreamsRowMajorChunks) {
  const auto source = std::make_shared<Counting>(900'000);
  const TensorPtr tensor =
      shared(strided_tensor(storage_of(source), DType::int32, {30, 100, 300}, {1, 9000, 30}));
  CrcCollector crc;
  Transfer transfer;
  transfer.stream("t", tensor, DType::int64,
                  [&](const Chunk& chunk) { crc.add(8 * chunk.first, chunk.bytes); });
  transfer.run();
  const std::vector<std::int64_t> expected = offsets(tensor->shape, {1, 9000, 30});
  EXPECT_EQ(crc.value(), crc32_of(std::as_bytes(std::span(expected))));
}

TEST(Transfer, RefusesAHugeExpansionBeforeAllocating) {
  LazyTensor huge = strided_tensor(storage_of(std::make_shared<Counting>(1)), DType::int32,
                                   {1 << 28, 1 << 28}, {0, 0});
  huge.expansion_limit = 1 << 20;
  EXPECT_ERROR(read_tensor("big", shared(huge), DType::int32), limit, "big", "expanded_bytes");
  Transfer transfer;
  transfer.verify("big", shared(huge));
  transfer.run();
  EXPECT_TRUE(huge.pieces[0].storage->verified());
}

TEST(Tensor, CopiesDeeplyAndConvertsExactly) {
  Tensor a = test::iota({2, 3}, 254);
  const Tensor b = a;
  a.values<float>()[0] = 0.5F;
  EXPECT_EQ(b.to_vector<int>(), (std::vector{254, 255, 256, 257, 258, 259}));
  EXPECT_ERROR(b.to(DType::uint8), range, "uint8", "4 values");
  EXPECT_ERROR(a.to_vector<int>(), range, "1 value");
  EXPECT_ERROR(b.values<double>(), mismatch, "float32", "float64");
  EXPECT_ERROR(Tensor(DType::float32, {-1}), invalid_argument, "[-1]");
  EXPECT_EQ(Tensor().shape(), Shape{0});
  EXPECT_EQ(Tensor(DType::int64, {}).to_vector<int>(), std::vector{0});
  EXPECT_EQ(Tensor(DType::int8, {3 << 20}).to_vector<bool>(), std::vector<bool>(3 << 20));
}

}  // namespace
}  // namespace statedict::detail
