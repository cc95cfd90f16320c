// Digests, and deltas as files.
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"
#include "tensor/dtype.hpp"

namespace statedict::test {
namespace {

using DeltaWeights = std::map<std::string, Tensor>;

std::span<std::byte> bytes_in(Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data()), tensor.nbytes()};
}

void scramble(Tensor& tensor, double share, std::mt19937_64& random) {
  const std::span bytes = bytes_in(tensor);
  const auto count = static_cast<std::size_t>(share * static_cast<double>(bytes.size()));
  for (std::size_t i = 0; i < count; ++i) {
    bytes[share >= 1 ? i : random() % bytes.size()] =
        static_cast<std::byte>(random() % (tensor.dtype() == DType::bool_ ? 2 : 256));
  }
}

// Random bits, so NaNs of every payload are among them.
Tensor random_bits(std::mt19937_64& random) {
  const auto dtype = static_cast<DType>(random() % detail::kDTypeCount);
  const auto extent = [&](std::int64_t most) { return static_cast<std::int64_t>(random() % most); };
  const std::int64_t chunk = (256 << 10) / static_cast<std::int64_t>(element_size(dtype));
  const std::vector<Shape> shapes = {
      {}, {extent(3)}, {extent(70), extent(70)}, {chunk + extent(3) - 1}, {2, chunk + extent(99)}};
  Tensor tensor(dtype, shapes[random() % shapes.size()]);
  scramble(tensor, 1, random);
  return tensor;
}

std::vector<std::byte> delta_bytes(const Checkpoint& fresh, CheckpointSource base = {}) {
  return to_bytes(fresh, {.format = Format::delta, .base = std::move(base)});
}

TEST(Delta, RandomTreesAndChangesGoThereAndBack) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    std::mt19937_64 random(seed);
    DeltaWeights weights;
    Checkpoint old;
    Checkpoint chain;
    for (int step = 0; step < 5; ++step) {
      for (int i = 0; i < 3; ++i) weights["w" + std::to_string(random() % 6)] = random_bits(random);
      if (weights.size() > 1) weights.erase("w" + std::to_string(random() % 8));
      for (auto& [name, tensor] : weights)
        scramble(tensor, std::array{0.0, 1e-5, 0.01, 0.2, 0.6, 1.0}[random() % 6], random);
      const Checkpoint fresh =
          snapshot({{"model", weights},
                    {"step", step},
                    {"more", List().add(std::string("text")).add(0.5 * step)}});
      const std::vector<std::byte> bytes = delta_bytes(fresh, old);
      EXPECT_EQ(bytes, to_bytes(fresh, {.format = Format::delta, .threads = 1, .base = chain}));
      chain = open(std::vector(bytes), {.base = chain});

      DeltaWeights back;
      load(back, chain["model"]);
      ASSERT_EQ(back.size(), weights.size()) << seed;
      for (auto& [name, tensor] : weights) {
        EXPECT_EQ(back[name].dtype(), tensor.dtype());
        EXPECT_EQ(back[name].shape(), tensor.shape());
        EXPECT_TRUE(std::ranges::equal(bytes_in(back[name]), bytes_in(tensor))) << seed << name;
      }
      EXPECT_EQ(chain["step"].as<int>(), step);
      EXPECT_EQ(chain.digest(), fresh.digest());
      EXPECT_EQ(open(delta_bytes(old, fresh), {.base = chain}).digest(), old.digest());
      old = fresh;
    }
  }
}

TEST(Delta, SlicesAndConversionsReadAcrossChunks) {
  Tensor weight = iota({300, 700});
  const Checkpoint old = snapshot({{"w", weight}});
  weight.values<float>()[65536] = -1;
  const Checkpoint opened = open(delta_bytes(checkpoint_of({{"w", weight}}), old), {.base = old});
  const std::vector steps = {transform::slice("w", 0, 90, 200), transform::transpose("w")};
  Tensor actual;
  Tensor expected;
  load({{"w", actual}}, opened, {.transforms = steps, .precision = DType::float64});
  load({{"w", expected}}, checkpoint_of({{"w", weight}}), {.transforms = steps});
  EXPECT_EQ(floats(actual), floats(expected));
}

TEST(Delta, AnotherBaseIsRefusedWithBothDigests) {
  const Checkpoint old = snapshot({{"w", iota({9})}, {"step", 1}});
  const Checkpoint other = snapshot({{"w", iota({9})}, {"step", 2}});
  const std::vector<std::byte> bytes = delta_bytes(other, old);
  EXPECT_ERROR(open(bytes, {.base = other}), mismatch, old.digest(), other.digest());
  EXPECT_ERROR(open(bytes), invalid_argument, old.digest(), "--base");
  EXPECT_ERROR(to_bytes(other, {.base = old}), invalid_argument, "only a delta has a base");

  const TempFolder folder;
  save(folder / "a.delta", old);
  EXPECT_ERROR(save(folder / "a.delta", other, {.base = folder / "a.delta"}), invalid_argument,
               "it is the base");
}

TEST(Delta, NoCutOrWrongByteChangesTheModel) {
  Tensor weight = iota({4000}, 0, DType::bfloat16);
  const Checkpoint old = snapshot({{"w", weight}});
  std::mt19937_64 random(1);
  scramble(weight, 0.02, random);
  const Checkpoint fresh = snapshot({{"w", weight}, {"new", iota({300})}});
  const std::vector<std::byte> good = delta_bytes(fresh, old);
  for (std::size_t i = 0; i < 2 * good.size(); ++i) {
    std::vector<std::byte> bytes = good;
    i < good.size() ? bytes.resize(i) : void(bytes[i - good.size()] ^= std::byte{4});
    DeltaWeights model = {{"w", Tensor(DType::bfloat16, {4000})},
                          {"new", Tensor(DType::float32, {300})}};
    const std::string before = snapshot(model).digest();
    try {
      load(model, open(bytes, {.base = old}));
      EXPECT_EQ(snapshot(model).digest(), fresh.digest()) << i;
    } catch (const Error&) {
      EXPECT_EQ(snapshot(model).digest(), before) << i;
    }
  }
}

TEST(Delta, WhatItExpandsToIsBoundedButItsBaseCounts) {
  const Checkpoint zeros = snapshot({{"w", Tensor(DType::float32, {1 << 20})}});
  const Limits limits{.expanded_bytes = 1 << 20};
  EXPECT_ERROR(open(delta_bytes(zeros), {.limits = limits}).digest(), limit, "expanded_bytes");
  EXPECT_EQ(open(delta_bytes(zeros, zeros), {.limits = limits, .base = zeros}).digest(),
            zeros.digest());
}

TEST(Digest, FollowsTheContentsAndNotTheirForm) {
  const Tensor a = iota({300, 400});
  const Tensor b = iota({3});
  const std::string digest = checkpoint_of({{"m", Dict{{"a", a}, {"b", b}}}, {"n", 7}}).digest();
  const Checkpoint flat = checkpoint_of({{"n", 7}, {"m.b", b}, {"m.a", a}});
  EXPECT_EQ(flat.digest(), digest);
  const TempFolder folder;
  for (const char* name : {"x.pt", "x.safetensors", "x.delta"})
    EXPECT_EQ(open(save(folder / name, flat).files.back()).digest(), digest);
  EXPECT_EQ(open(save(folder / "y.pt", flat, {.max_shard_size = 100}).files.back()).digest(),
            digest);
  const Checkpoint turned = snapshot(transformed(flat, {transform::transpose("a$")}));
  EXPECT_EQ(transformed(turned, {transform::transpose("a$")}).digest(), digest);

  const std::set<std::string> others = {
      digest,
      turned.digest(),
      checkpoint_of({{"n", 8}, {"m.b", b}, {"m.a", a}}).digest(),
      checkpoint_of({{"n", 7.0}, {"m.b", b}, {"m.a", a}}).digest(),
      checkpoint_of({{"n", 7}, {"m.c", b}, {"m.a", a}}).digest(),
      checkpoint_of({{"n", 7}, {"m.b", iota({1, 3})}, {"m.a", a}}).digest(),
      checkpoint_of({{"n", 7}, {"m.b", iota({3}, 1)}, {"m.a", a}}).digest()};
  EXPECT_EQ(others.size(), 7);
}

}  // namespace
}  // namespace statedict::test
