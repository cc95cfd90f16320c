// What reading costs where tensors are derived, compressed or stored in another order. Costs are
// counted in bytes and calls, never in time.
#include "tensor/derived.hpp"

#include <gtest/gtest.h>

#include <random>

#include "support/errors.hpp"
#include "support/test_device.hpp"
#include "tensor/views.hpp"
#include "transfer/support.hpp"

namespace statedict::detail {
namespace {

struct Stored {
  explicit Stored(const Shape& shape)
      : source(std::make_shared<Counting>(numel(shape))),
        tensor(dense_tensor(storage_of(source), DType::int32, shape)) {}

  std::shared_ptr<Counting> source;
  LazyTensor tensor;
};

std::vector<std::int32_t> streamed(LazyTensor tensor, TransferOptions options = {.threads = 3}) {
  std::vector<std::int32_t> values(tensor.numel(), -1);
  Transfer transfer(std::move(options));
  transfer.stream("t", shared(std::move(tensor)), DType::int32, [&](const Chunk& chunk) {
    std::memcpy(&values[chunk.first], chunk.bytes.data(), chunk.bytes.size());
  });
  transfer.run();
  return values;
}

// Whether `values` are those of a view of a `Counting` source, at places all over it.
bool are_values_of(const std::vector<std::int32_t>& values, const LazyTensor& view) {
  for (std::int64_t at = 0; at < view.numel(); at += 101) {
    std::int64_t offset = 0;
    std::int64_t rest = at;
    for (std::size_t axis = view.shape.size(); axis-- > 0; rest /= view.shape[axis]) {
      offset += rest % view.shape[axis] * view.pieces[0].strides[axis];
    }
    if (values[at] != offset) return false;
  }
  return std::ssize(values) == view.numel() && values.back() != -1;
}

// The input's values, through a kernel that counts the elements it computes.
LazyTensor relayed(const LazyTensor& input, std::atomic<std::int64_t>& computed,
                   std::int64_t granule) {
  const auto kernel = [&computed, granule](KernelInputs& in, std::int64_t first, std::int64_t count,
                                           void* out) {
    EXPECT_TRUE(granule == kWhole || (first % granule == 0 && count % granule == 0));
    computed += count;
    in.read_into(0, first, count, DType::int32, out);
  };
  return derived_tensor(DType::int32, input.shape, {"relay", {shared(input)}, kernel, granule});
}

TEST(Derived, AnyOrderOfAxesReadsEachByteAFewTimesInLongRuns) {
  const std::vector<std::pair<Shape, Shape>> cases = {
      {{32768, 256}, {1, 0}},       {{2900, 2901}, {1, 0}},
      {{2, 1 << 19, 3}, {0, 2, 1}}, {{100, 130, 170}, {2, 1, 0}},
      {{1024, 512, 4}, {1, 0, 2}},  {{6, 5, 4, 7, 6, 5, 4, 7}, {7, 5, 6, 4, 1, 2, 3, 0}}};
  for (const auto& [shape, order] : cases) {
    const Stored stored(shape);
    const LazyTensor view = permute(stored.tensor, order);
    std::atomic<std::int64_t> computed = 0;
    for (const LazyTensor& tensor : {view, reshape(view, {-1}), relayed(view, computed, 1)}) {
      stored.source->bytes_read = stored.source->reads = 0;
      EXPECT_TRUE(are_values_of(streamed(tensor), view)) << testing::PrintToString(shape);
      EXPECT_LE(stored.source->bytes_read, 3 * stored.source->size())
          << testing::PrintToString(shape);
      EXPECT_LE(stored.source->reads, stored.source->size() / 2048)
          << testing::PrintToString(shape);
    }
  }
}

TEST(Derived, RandomOrdersOfShortAxesKeepTheirValues) {
  std::mt19937 random(1);
  for (int round = 0; round < 30; ++round) {
    Shape shape;
    while (numel(shape) < 70'000) shape.push_back(2 + random() % 7);
    Shape order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end() - round % 2, random);
    const Stored stored(shape);
    const LazyTensor view = permute(stored.tensor, order);
    EXPECT_TRUE(values_of(view) == offsets(view.shape, view.pieces[0].strides)) << round;
  }
}

TEST(Derived, TwoTensorsInOtherOrdersStreamAsMatchingRuns) {
  const Stored a({8192, 128});
  const Stored b({8192, 128});
  const LazyTensor turned = transpose(a.tensor, 0, 1);
  const LazyTensor same = permute(reshape(b.tensor, {64, 128, 128}), Shape{2, 0, 1});
  std::atomic<std::int64_t> equal = 0;
  Transfer transfer({.verify_checksums = false});
  for (const LazyTensor& other : {same, transpose(b.tensor, 0, 1)}) {
    transfer.stream_pair("t", shared(turned), shared(other), [&](const Chunk& x, const Chunk& y) {
      if (x.first == y.first && std::memcmp(x.bytes.data(), y.bytes.data(), x.bytes.size()) == 0)
        equal += x.count;
    });
  }
  transfer.run();
  EXPECT_EQ(equal, 2 * turned.numel());
  EXPECT_EQ(a.source->bytes_read, 2 * a.source->size());
}

TEST(Derived, CompressedBytesAreReadOnceAndInOrder) {
  for (const bool transposed : {false, true}) {
    const Stored stored({2100, 4100});  // Past what a spool keeps in memory.
    stored.source->sequential = true;
    const LazyTensor view = transposed ? transpose(stored.tensor, 0, 1) : stored.tensor;
    EXPECT_TRUE(are_values_of(streamed(view), view));
    EXPECT_EQ(stored.source->bytes_read, stored.source->size());
    EXPECT_EQ(stored.source->steps_back, 0);
  }
}

TEST(Derived, AWholeKernelRunsOnceForAllThreadsAndViews) {
  const Stored stored({2048, 3072});
  std::atomic<std::int64_t> computed = 0;
  const LazyTensor whole = relayed(stored.tensor, computed, kWhole);
  Tensor out(DType::float64, {3072, 2048});
  Transfer transfer({.threads = 8});
  transfer.copy("a", shared(cast(cast(transpose(whole, 0, 1), DType::float32), DType::float64)),
                buffer_of(out));
  transfer.stream("b", shared(reshape(slice(whole, 1, 0, 3000), {-1})), DType::int64,
                  [](const Chunk&) {});
  transfer.run();
  EXPECT_EQ(computed, whole.numel());
  EXPECT_EQ(out.values<double>()[2048 + 5], 5 * 3072 + 1);
}

TEST(Derived, AKernelIsAskedOnlyForWholeGranules) {
  const Stored stored({600, 1000});
  std::atomic<std::int64_t> computed = 0;
  const LazyTensor rows = relayed(stored.tensor, computed, 3000);
  EXPECT_EQ(values_of(slice(reshape(rows, {-1}), 0, 2999, 6002)), offsets({3003}, {1}, 2999));
  EXPECT_EQ(computed, 9000);
  computed = 0;
  const LazyTensor turned = transpose(stored.tensor, 0, 1);
  EXPECT_TRUE(are_values_of(streamed(transpose(rows, 0, 1)), turned));
  EXPECT_LE(computed, rows.numel() * 11 / 10);
}

TEST(Derived, CheckingReadsInputsOnlyForTheirChecksums) {
  const Stored stored({1000});
  stored.source->values[7] ^= 1;
  int opened = 0;
  const auto open_input = [&] {
    ++opened;
    return shared(stored.tensor);
  };
  const TensorPtr late = shared(derived_tensor(
      DType::int32, {1000},
      {.recipe = {}, .inputs = {}, .open_input = open_input, .file = stored.source}));
  EXPECT_EQ(file_of(*late), "counting.bin");
  EXPECT_EQ(opened, 0);
  const auto check = [&](bool verify_checksums) {
    Transfer transfer({verify_checksums});
    transfer.check("w", late);
    transfer.run();
  };
  check(false);
  EXPECT_EQ(stored.source->bytes_read, 0);
  EXPECT_ERROR(check(true), checksum, "w", "counting.bin");
  EXPECT_EQ(opened, 1);
}

TEST(Derived, APartOfAWholeKernelStillObeysTheLimit) {
  const Stored stored({1});
  LazyTensor huge = strided_tensor(stored.tensor.pieces[0].storage, DType::int32, {1LL << 40}, {0});
  huge.expansion_limit = 1 << 20;
  std::atomic<std::int64_t> computed = 0;
  EXPECT_ERROR(values_of(slice(relayed(huge, computed, kWhole), 0, 0, 2)), limit, "expanded_bytes");
}

TEST(Derived, CancellingEndsALongTaskEarly) {
  const Stored stored({4096, 4096});
  stored.source->sequential = true;
  const auto cancel = [](std::uint64_t, std::uint64_t) { throw std::logic_error("cancelled"); };
  for (const LazyTensor& view : {stored.tensor, transpose(stored.tensor, 0, 1)}) {
    stored.source->bytes_read = 0;
    EXPECT_THROW(streamed(view, {.progress = cancel}), std::logic_error);
    EXPECT_LT(stored.source->bytes_read, stored.source->size() / 3);
  }
}

TEST(Derived, ProgressCountsOnlyTheBytesAskedFor) {
  const Stored stored({4096, 2048});
  stored.source->sequential = true;
  std::vector<std::uint64_t> reported;
  streamed(transpose(stored.tensor, 0, 1), {.progress = [&](auto done, auto total) {
             EXPECT_EQ(total, stored.source->size());
             reported.push_back(done);
           }});
  EXPECT_TRUE(std::ranges::is_sorted(reported));
  EXPECT_EQ(std::ranges::count(reported, stored.source->size()), 1);
}

TEST(Derived, AScatteredTensorReachesADeviceInOnePass) {
  const Stored stored({16384, 256});
  const LazyTensor view = transpose(stored.tensor, 0, 1);
  const auto device = std::make_shared<test::TestDevice>(view.nbytes());
  Transfer transfer({.verify_checksums = false});
  transfer.copy("t", shared(view), {device->pointer(), DType::int32, view.shape, {}, device});
  transfer.run();
  std::vector<std::int32_t> values(view.numel());
  std::memcpy(values.data(), device->memory.data(), view.nbytes());
  EXPECT_TRUE(are_values_of(values, view));
  EXPECT_EQ(stored.source->bytes_read, stored.source->size());
}

}  // namespace
}  // namespace statedict::detail
