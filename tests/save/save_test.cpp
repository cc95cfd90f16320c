// What a save writes, judged by reading it back. tests/reference/test_convert.py asks PyTorch.
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <map>
#include <random>
#include <sstream>

#include "formats/numpy/dtypes.hpp"
#include "formats/safetensors/dtypes.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/seeds.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"
#include "tensor/dtype.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

std::string text_of(const Checkpoint& checkpoint) {
  return detail::repr(*detail::Internal::subtree(checkpoint).root, 1 << 20);
}

// Names, dtypes, shapes and bytes.
std::string tensors_of(const Checkpoint& checkpoint) {
  std::ostringstream out;
  for (const Entry& entry : checkpoint.entries()) {
    const Tensor tensor = entry.read();
    out << entry.name() << tensor.dtype() << testing::PrintToString(tensor.shape())
        << std::string_view(static_cast<const char*>(tensor.data()), tensor.nbytes());
  }
  return out.str();
}

bool tied(const Checkpoint& file, std::string_view a, std::string_view b) {
  return file[a].as<TensorView>().data() == file[b].as<TensorView>().data();
}

struct Dense {
  Tensor weight;  // [in, out]
  std::optional<Tensor> bias;
  static void statedict_fields(auto& self, auto& field) {
    field("weight", transposed(self.weight));
    field("bias", self.bias);
  }
};

struct Norm {
  Tensor gamma = iota({3}, 1);
  std::vector<float> bias = {0, 0.5, 1};
  std::array<float, 3> running_mean = {1, 2, 3};
  Tensor running_var = iota({3}, 4);
  std::int64_t num_batches_tracked = 7;
  STATEDICT_FIELDS(Norm, gamma, bias, running_mean, running_var, num_batches_tracked)
};

struct Net {
  std::vector<Dense> layers = {{iota({2, 3}), iota({3})}, {iota({3, 3}, 10), std::nullopt}};
  Norm norm;
  static void statedict_fields(auto& self, auto& field) {
    field("layers", self.layers);
    field("norm", self.norm);
    field("head", self.layers[1]);
  }
};

const std::vector<Transform>& rules() {
  static const std::vector<Transform> all = {transform::rename<Norm>("gamma", "weight")};
  return all;
}

Dict run_of(const Net& net) {
  return {{"model", net},
          {"epoch", 4},
          {"loss", 0.25},
          {"best", INFINITY},
          {"name", "größe"},
          {"groups", List().add({{"betas", std::pair(0.9, 0.999)}, {"fused", std::nullopt}})},
          {"state", {{0, {{"step", iota({}, 1001)}}}}}};
}

TEST(Save, AModelIsFlatAndItsLayoutsAreUndone) {
  const Net net;
  const Checkpoint file = open(to_bytes(net, {.transforms = rules()}));
  EXPECT_THAT(file.keys(),
              ElementsAre("layers.0.weight", "layers.0.bias", "layers.1.weight", "norm.weight",
                          "norm.bias", "norm.running_mean", "norm.running_var",
                          "norm.num_batches_tracked", "head.weight"));
  EXPECT_THAT(file["layers.0.weight"].as<std::vector<int>>(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_EQ(file["norm.num_batches_tracked"].kind(), Checkpoint::Kind::tensor);
  EXPECT_TRUE(tied(file, "head.weight", "layers.1.weight"));

  Net other;
  other.layers = {{}, {}};
  other.norm = {{}, {}, {}, {}, 0};
  load(other, file, {.transforms = rules(), .allow_unused = false});
  EXPECT_EQ(to_bytes(other), to_bytes(net));
}

TEST(Save, OptionsApplyByTheModelsNames) {
  const Net net;
  const Checkpoint file = open(to_bytes(
      run_of(net), {.include = {"norm\\.(gamma|running_var)", "step"},
                    .remap = {{"norm", "bn"}},
                    .transforms = {rules()[0], transform::slice(field_of<Norm>("gamma"), 0, 1, 3)},
                    .precision = DType::bfloat16,
                    .keep_precision = {"running_var"}}));
  EXPECT_EQ(text_of(file),
            "{'model': {'bn.weight': tensor(bfloat16 [2]), 'bn.running_var': tensor(float32 [3])}, "
            "'state': {0: {'step': tensor(float32 [])}}}");
  EXPECT_TRUE(open(to_bytes(run_of(net), {.top_level_key = "model", .transforms = rules()}))
                  .contains("norm.weight"));
  EXPECT_ERROR(to_bytes(net, {.include = {"nothing"}}), not_found, "filters");
  EXPECT_ERROR(to_bytes(net, {.transforms = {transform::transpose("wieght")}}), mismatch, "wieght");

  const TempFolder folder;
  EXPECT_ERROR(save(folder / "a.pt", {{"big", iota({3}, 65'519)}}, {.precision = DType::float16}),
               range, "big: 2 values would overflow");
  const SaveReport report =
      save(folder / "a.pt", {{"big", iota({3}, 65'517)}}, {.precision = DType::float16});
  EXPECT_THAT(report.files, ElementsAre(folder / "a.pt"));
}

TEST(Save, FromADevice) {
  const auto device = std::make_shared<TestDevice>(24);
  const Buffer buffer{device->pointer(), DType::float32, {2, 3}, {1, 2}, device};
  load(buffer, checkpoint_of({{"w", iota({2, 3})}}));
  EXPECT_THAT(open(to_bytes(buffer)).as<std::vector<int>>(), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(Save, WhatAFormatCannotHoldIsAnError) {
  const Dict half = {{"w", iota({1}, 0, DType::bfloat16)}};
  EXPECT_ERROR(to_bytes(half, {.format = Format::npz}), unsupported, "w is bfloat16", "NumPy");
  EXPECT_ERROR(to_bytes({{"z", Tensor(DType::complex128, {1})}}, {.format = Format::safetensors}),
               unsupported, "z is complex128");
  EXPECT_ERROR(to_bytes({{"__metadata__", iota({1})}}, {.format = Format::safetensors}),
               unsupported, "__metadata__");
  EXPECT_ERROR(to_bytes({{"\xff", iota({1})}}, {.format = Format::safetensors}), unsupported,
               "UTF-8");
  EXPECT_ERROR(to_bytes(Net(), {.format = Format::npy}), unsupported, "one tensor");
  EXPECT_ERROR(to_bytes(half, {.metadata = {{"a", "b"}}}), invalid_argument, "metadata");
  EXPECT_ERROR(save("net.h5", half), invalid_argument, "net.h5", ".safetensors");
  EXPECT_ERROR(save("net.onnx", half), invalid_argument, "net.onnx", "refit");
}

class RandomTree {
 public:
  RandomTree(unsigned seed, Format format) : random_(seed), format_(format) {}

  TensorView tensor() {
    DType dtype{};
    do {
      dtype = static_cast<DType>(random_() % detail::kDTypeCount);
    } while (!holds(dtype));
    Shape shape(random_() % 4 + (dtype == DType::float4_e2m1fn_x2 ? 1 : 0));
    Shape strides;
    for (std::int64_t& extent : shape) {
      extent = random_() % 5;
      strides.push_back(random_() % 9);
    }
    const auto memory = std::make_shared<Tensor>(dtype, Shape{128});
    for (std::size_t i = 0; i < memory->nbytes(); ++i) {
      static_cast<std::uint8_t*>(memory->data())[i] = random_() % (dtype == DType::bool_ ? 2 : 256);
    }
    return {{memory, memory->data()}, dtype, shape, strides};
  }

  Dict dict(int depth) {
    constexpr std::array<std::string_view, 5> kKeys = {"w", "a.b", "größe", "\"\\\n", "x/y"};
    Dict result;
    for (int i = static_cast<int>(random_() % 5); i > 0; --i) {
      if (random_() % 4 == 0) {
        result.add(i, value(depth));
      } else {
        result.add(std::string(kKeys[random_() % kKeys.size()]) + std::to_string(i), value(depth));
      }
    }
    return result;
  }

 private:
  [[nodiscard]] bool holds(DType dtype) const {
    if (format_ == Format::pytorch) return true;
    if (format_ != Format::safetensors) return detail::numpy_descriptor(dtype).has_value();
    return std::ranges::count(detail::kSafetensorsDTypes, dtype,
                              [](auto row) { return row.second; }) > 0;
  }

  detail::Field value(int depth) {
    using detail::hold;
    const unsigned kind = random_() % (depth < 3 ? 11 : 8);
    // A .npz gives plain values back as arrays.
    switch (format_ == Format::npz && kind < 4 ? 4 : kind) {
      case 0:
        return hold(static_cast<std::int64_t>(std::uint64_t{random_()} << 32 | random_()) >>
                    random_() % 64);
      case 1:
        return hold(
            std::ldexp(static_cast<double>(random_()), static_cast<int>(random_() % 2200) - 1100));
      case 2:
        return hold(std::string(random_() % 300, static_cast<char>(random_() % 128)));
      case 3:
        return hold(std::tuple(random_() % 2 == 0, std::nullopt, ~std::uint64_t{0}));
      case 8:
        return hold(List().add(value(depth + 1)).add(value(depth + 1)));
      case 9:
      case 10:
        return hold(dict(depth + 1));
      default:
        return hold(tensor());
    }
  }

  std::mt19937 random_;
  Format format_;
};

TEST(Save, BytesComeWithAReport) {
  SaveReport report;
  const std::vector<std::byte> bytes =
      to_bytes({{"w", std::vector{1e-9F, 1.0F}}, {"best", std::nullopt}},
               {.precision = DType::float16, .format = Format::npz}, &report);
  EXPECT_THAT(open(bytes).keys(), ElementsAre("w"));
  EXPECT_THAT(report.underflowed, ElementsAre(testing::Pair("w", 1)));
  EXPECT_THAT(report.notes, ElementsAre(testing::HasSubstr("left out: best")));
}

TEST(Save, AFolderNeverOpensAsOlderWeights) {
  const TempFolder folder;
  save(folder.path(), {{"w", iota({2})}}, {.max_shard_size = 100});
  EXPECT_ERROR(save(folder.path(), {{"w", iota({2}, 1)}},
                    {.format = Format::pytorch, .max_shard_size = 100}),
               invalid_argument, "has a model.safetensors");
}

TEST(Save, RandomTreesSurviveEveryFormat) {
  const TempFolder folder;
  for (const Format format : {Format::pytorch, Format::safetensors, Format::npz, Format::npy}) {
    for_each_seed([&](std::mt19937_64& seeds) {
      RandomTree random(static_cast<unsigned>(seeds()), format);
      const Checkpoint original = format == Format::npy
                                      ? detail::describe(detail::hold(random.tensor()))
                                      : checkpoint_of(random.dict(0));
      const std::vector<std::byte> bytes = to_bytes(original, {.format = format});
      const Checkpoint copy = open(bytes);
      ASSERT_TRUE(tensors_of(copy) == tensors_of(original));
      ASSERT_TRUE(static_cast<bool>(to_bytes(copy, {.format = format}) == bytes));
      if (format == Format::npz || format == Format::npy) return;
      ASSERT_TRUE(text_of(copy) == text_of(original));

      const fs::path path = folder / (format == Format::pytorch ? "net.bin" : "net.safetensors");
      save(path, original, {.max_shard_size = 40, .durable = false});
      ASSERT_TRUE(tensors_of(open(path)) == tensors_of(original));
      ASSERT_TRUE(text_of(open(path)) == text_of(original));
    });
  }
}

TEST(Seal, NoFlippedBitIsSilent) {
  std::vector<std::byte> bytes =
      to_bytes({{"a", iota({3})}, {"b", iota({2}, 0, DType::int8)}, {"epoch", 4}},
               {.format = Format::safetensors, .metadata = {{"by", "us"}}});
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    bytes[bit / 8] ^= std::byte(1 << bit % 8);
    EXPECT_THROW(tensors_of(open(bytes)), Error) << "bit " << bit;
    bytes[bit / 8] ^= std::byte(1 << bit % 8);
  }
  bytes.back() ^= std::byte{1};
  EXPECT_ERROR(tensors_of(open(bytes)), checksum, "b has a wrong checksum");
  EXPECT_THAT(open(bytes, {.verify_checksums = false})["b"].as<std::vector<int>>(),
              ElementsAre(0, 0));
}

TEST(Seal, ShardsOfTwoSavesDoNotMix) {
  const TempFolder a;
  const TempFolder b;
  save(a.path(), {{"x", iota({2})}, {"y", iota({2})}}, {.max_shard_size = 8});
  const SaveReport other =
      save(b.path(), {{"x", iota({2}, 1)}, {"y", iota({2}, 1)}}, {.max_shard_size = 8});
  fs::rename(other.files[1], a / "model-00002-of-00002.safetensors");
  EXPECT_ERROR(open(a.path()), checksum, "model-00002-of-00002", "different save");
}

// Every later release must open these files. A change to what we write gets a new folder.
TEST(Stored, FilesOfVersion1) {
  const fs::path stored = STATEDICT_STORED "/v1";
  const Net net;
  const SaveOptions options{.transforms = rules(), .durable = false};
  const Checkpoint run = open(to_bytes(run_of(net), options));
  const TempFolder now;
  save(now / "run.pt", run_of(net), options);
  save(now / "run.safetensors", run, {.metadata = {{"by", "statedict"}}});
  save(now / "run.npz", run);
  save(now / "tensor.npy", run["model.layers.0.weight"]);
  save(now / "sharded", run, {.max_shard_size = 100});
  save(now / "sharded_pt", run["model"], {.format = Format::pytorch, .max_shard_size = 100});

  for (const char* name : {"run.pt", "run.safetensors", "sharded"}) {
    EXPECT_EQ(text_of(open(stored / name)), text_of(run)) << name;
    EXPECT_EQ(tensors_of(open(stored / name)), tensors_of(run)) << name;
  }
  EXPECT_EQ(tensors_of(open(stored / "run.npz")), tensors_of(run));
  for (const char* name : {"v1/sharded_pt", "v2/sharded_pt"}) {
    EXPECT_EQ(tensors_of(open(stored.parent_path() / name)), tensors_of(run["model"])) << name;
  }
  EXPECT_THAT(floats(load_tensor(stored / "tensor.npy")), ElementsAre(0, 3, 1, 4, 2, 5));
  // Python's libraries check the stored files, which so stand for what a model saves today.
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(now.path())) {
    if (!file.is_regular_file()) continue;
    const fs::path name = fs::relative(file, now.path());
    fs::path newest = stored / name;
    for (const char* later : {STATEDICT_STORED "/v2", STATEDICT_STORED "/v3"}) {
      if (fs::exists(later / name)) newest = later / name;
    }
    EXPECT_EQ(read_file(file), read_file(newest)) << file;
  }
}

}  // namespace
}  // namespace statedict::test
