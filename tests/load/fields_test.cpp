// Each kind of field, and how it grows.
#include <gmock/gmock.h>

#include <array>
#include <complex>
#include <cstring>
#include <deque>
#include <map>
#include <unordered_map>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"

namespace vendor {
struct Affine {
  std::vector<float> scale;
};
struct Grid {
  std::array<double, 6> cells{};
};
}  // namespace vendor

template <>
struct statedict::FieldTraits<vendor::Affine> {
  static void statedict_fields(auto& self, auto& field) { field("weight", self.scale); }
};
template <>
struct statedict::FieldTraits<vendor::Grid> {
  static Buffer buffer(vendor::Grid& grid) { return {grid.cells.data(), DType::float64, {2, 3}}; }
};

namespace statedict::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct Linear {
  Tensor weight;
  std::optional<Tensor> bias;
  STATEDICT_FIELDS(Linear, weight, bias)
};

template <class T, int N>
class Private {
 public:
  [[nodiscard]] T first() const { return values[0]; }

 private:
  std::array<T, N> values{};
  STATEDICT_FIELDS(Private, values)
};

struct Scaled : Linear {
  float scale = 0;
  static void statedict_fields(auto& self, auto& field) {
    Linear::statedict_fields(self, field);
    field("scale", self.scale);
  }
};

struct Node {
  int value = 0;
  std::vector<Node> children;
  std::unique_ptr<Node> next;
  STATEDICT_FIELDS(Node, value, children, next)
};

TEST(Fields, EmptyOnesTakeTheFilesShapeAndSizedOnesStayInPlace) {
  const Checkpoint file =
      checkpoint_of({{"weight", iota({2, 3}, 1, DType::bfloat16)}, {"bias", iota({2}, 7)}});
  Linear empty;
  EXPECT_THAT(load(empty, file).applied, ElementsAre("weight", "bias"));
  EXPECT_EQ(empty.weight.dtype(), DType::bfloat16);
  EXPECT_EQ(empty.weight.shape(), (Shape{2, 3}));
  EXPECT_THAT(floats(*empty.bias), ElementsAre(7, 8));

  Linear sized{Tensor(DType::float64, {2, 3}), {}};
  const void* const memory = sized.weight.data();
  load(sized, file);
  EXPECT_EQ(sized.weight.data(), memory);
  EXPECT_THAT(sized.weight.values<double>(), ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST(Fields, AnOptionalIsFilledOnlyIfTheFileHasIt) {
  const Checkpoint file = checkpoint_of({{"weight", iota({2})}});
  Linear layer;
  load(layer, file);
  EXPECT_FALSE(layer.bias);
  layer.bias = iota({2});
  EXPECT_ERROR(load(layer, file), mismatch, "bias  not in the file");
  load(layer, checkpoint_of({{"weight", iota({2})}, {"bias", std::nullopt}}));
  EXPECT_FALSE(layer.bias);
}

TEST(Fields, RangesOfNumbers) {
  struct Ranges {
    std::vector<double> grown;
    std::array<int, 3> fixed{};
    std::deque<float> apart;
    std::vector<bool> flags;
    std::vector<std::complex<float>> roots;
    STATEDICT_FIELDS(Ranges, grown, fixed, apart, flags, roots)
  } ranges;
  load(ranges, checkpoint_of({{"grown", iota({2}, 1)},
                              {"fixed", List().add(4).add(5).add(6)},
                              {"apart", iota({3}, 7)},
                              {"flags", iota({2})},
                              {"roots", iota({1}, 2)}}));
  EXPECT_THAT(ranges.grown, ElementsAre(1, 2));
  EXPECT_THAT(ranges.fixed, ElementsAre(4, 5, 6));
  EXPECT_THAT(ranges.apart, ElementsAre(7, 8, 9));
  EXPECT_THAT(ranges.flags, ElementsAre(false, true));
  EXPECT_THAT(ranges.roots, ElementsAre(std::complex<float>(2, 0)));
}

TEST(Fields, LayoutsNest) {
  const Checkpoint file = checkpoint_of({{"w", iota({2, 3})}});
  std::vector<float> flat;
  EXPECT_ERROR(load(flat, file), mismatch, "the model has [any], the file [2, 3]", "shaped");
  load(shaped(flat, {-1, 3}), file);
  EXPECT_THAT(flat, ElementsAre(0, 1, 2, 3, 4, 5));
  load(transposed(shaped(std::span(flat), {3, 2})), file);
  EXPECT_THAT(flat, ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_ERROR(load(shaped(flat, {3, 2}), file), mismatch, "[3, 2]", "[2, 3]");

  std::optional<Tensor> kernel;
  load(permuted(kernel, {2, 0, 1}), checkpoint_of({{"k", iota({2, 1, 3})}}));
  EXPECT_EQ(kernel->shape(), (Shape{1, 3, 2}));
  EXPECT_THAT(floats(*kernel), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST(Fields, AConfigLoadsLikeAModel) {
  enum class Mode : std::uint8_t { slow, fast };
  struct Config {
    int layers = 0;
    float rate = 0;
    bool tied = false;
    Mode mode = Mode::slow;
    std::uint64_t seed = 0;
    std::int64_t batches = 0;
    std::string name;
    std::pair<double, double> betas;
    std::vector<std::string> labels;
    std::optional<int> window = 3;
    int unlisted = 9;
    STATEDICT_FIELDS(Config, layers, rate, tied, mode, seed, batches, name, betas, labels, window)
  } config;
  load(config, checkpoint_of({{"layers", 12},
                              {"rate", 0.5},
                              {"tied", true},
                              {"mode", 1},
                              {"seed", ~std::uint64_t{0}},
                              {"batches", iota({}, 4, DType::int64)},
                              {"name", "tiny"},
                              {"betas", std::tuple(0.9, 0.999)},
                              {"labels", List().add("cat").add("dog")},
                              {"window", std::nullopt}}));
  EXPECT_EQ(
      std::tuple(config.layers, config.rate, config.tied, config.mode, config.seed, config.batches),
      std::tuple(12, 0.5F, true, Mode::fast, ~std::uint64_t{0}, 4));
  EXPECT_EQ(config.name, "tiny");
  EXPECT_EQ(config.betas, std::pair(0.9, 0.999));
  EXPECT_THAT(config.labels, ElementsAre("cat", "dog"));
  EXPECT_FALSE(config.window);
  EXPECT_EQ(config.unlisted, 9);

  int number = 7;
  EXPECT_ERROR(load(number, checkpoint_of({{"x", 0.5}})), range, "int32");
  EXPECT_ERROR(load(number, checkpoint_of({{"x", std::int64_t{1} << 40}})), range, "int32");
  EXPECT_ERROR(load(number, checkpoint_of({{"x", "seven"}})), mismatch, "a number", "'seven'");
  EXPECT_EQ(number, 7);
}

// Ordered and hashed maps are filled in batches, and any other by the names of its fields.
TEST(Fields, EveryKindOfMapGivesEachKeyItsOwnTensor) {
  struct OwnMap : std::map<std::string, Tensor> {};
  constexpr int kCount = 700;
  Dict all{{"x.007", iota({1})}, {"y.note", "text"}};
  for (int i = 0; i < kCount; ++i) {
    const int key = i * 37 % kCount;
    all.add("x." + std::to_string(key), iota({1, 2}, static_cast<float>(key)));
  }
  const Checkpoint file = checkpoint_of(all);
  const auto check = [&](auto map) {
    const LoadReport report =
        load(Dict{{"x", transposed(map)}}, file, {.exclude = {"^x.007$"}, .allow_partial = true});
    EXPECT_EQ(map.size(), kCount);
    EXPECT_EQ(report.applied.size(), kCount);
    for (int key = 0; key < kCount; ++key) {
      EXPECT_THAT(map.at(std::to_string(key)).shape(), ElementsAre(2, 1));
      EXPECT_THAT(map.at(std::to_string(key)).template to_vector<float>(),
                  ElementsAre(key, key + 1));
    }
  };
  check(std::map<std::string, Tensor>());
  check(std::unordered_map<std::string, TensorView>());
  check(OwnMap());
  std::map<int, Tensor> by_number;
  EXPECT_THAT(load(by_number, file["x"], {.allow_unused = true}).unused, ElementsAre("007"));
  EXPECT_EQ(by_number.size(), kCount);
  EXPECT_THAT(floats(by_number.at(7)), ElementsAre(7, 8));
}

TEST(Fields, ContainersGrowToWhatTheFileHolds) {
  const Checkpoint file = checkpoint_of({{"0.weight", iota({1}, 10)},
                                         {"2.weight", iota({1}, 12)},
                                         {"2.bias", iota({1})},
                                         {"note", "text"}});
  std::map<std::string, Tensor> all;
  load(all, file);
  EXPECT_THAT(
      all, ElementsAre(testing::Key("0.weight"), testing::Key("2.bias"), testing::Key("2.weight")));
  std::map<int, Linear> by_index;
  load(by_index, file);
  EXPECT_THAT(floats(by_index.at(2).weight), ElementsAre(12));

  std::vector<Linear> dense;
  EXPECT_ERROR(load(dense, file), mismatch, "index 2 but not 1", "compact_indices");
  load(dense, file, {.compact_indices = true});
  ASSERT_EQ(dense.size(), 2);
  EXPECT_THAT(floats(dense[1].weight), ElementsAre(12));

  std::vector<std::shared_ptr<Linear>> sparse;
  load(sparse, file);
  EXPECT_THAT(sparse, ElementsAre(testing::NotNull(), testing::IsNull(), testing::NotNull()));
  sparse.clear();
  EXPECT_ERROR(load(sparse, checkpoint_of({{"4000000000.weight", iota({1})}})), mismatch,
               "4000000000");
  EXPECT_THAT(sparse, IsEmpty());
}

TEST(Fields, RecursiveTypesStopWhereTheFileDoes) {
  Node node;
  load(node, checkpoint_of({{"value", 1}, {"children.0.value", 2}, {"children.0.next.value", 3}}));
  EXPECT_EQ(node.children.at(0).next->value, 3);
  EXPECT_FALSE(node.next);
  std::string deep;
  for (int i = 0; i < 10'000; ++i) deep += "next.";
  EXPECT_ERROR(load(node, checkpoint_of({{deep + "value", 1}})), limit, "deep");
}

TEST(Fields, AVariantLoadsItsCurrentAlternative) {
  std::variant<Linear, vendor::Affine> layer = vendor::Affine{};
  load(Bindings{{"conv", layer}}, checkpoint_of({{"conv.weight", iota({2}, 5)}}));
  EXPECT_THAT(std::get<vendor::Affine>(layer).scale, ElementsAre(5, 6));
}

TEST(Fields, TraitsBasesAndPrivateSections) {
  vendor::Grid grid;
  Private<short, 2> hidden;
  Scaled scaled;
  Checkpoint rest;
  load({{"grid", grid}, {"hidden", hidden}, {"scaled", scaled}, {"rest", rest}},
       checkpoint_of({{"grid", iota({2, 3})},
                      {"hidden.values", iota({2}, 8)},
                      {"scaled", {{"weight", iota({1})}, {"scale", 2}}},
                      {"rest", {{"epoch", 4}}}}));
  EXPECT_EQ(grid.cells[5], 5);
  EXPECT_EQ(hidden.first(), 8);
  EXPECT_EQ(scaled.scale, 2);
  EXPECT_EQ(scaled.weight.numel(), 1);
  EXPECT_EQ(rest["epoch"].as<int>(), 4);
}

TEST(Fields, ConstantsAndTemporariesAreRefused) {
  const Checkpoint file = checkpoint_of({{"w", iota({2})}});
  const Tensor constant = iota({2});
  EXPECT_ERROR(load(Bindings{{"w", constant}}, file), invalid_argument, "'w'", "const");
  EXPECT_ERROR(load(Bindings{{"w", Tensor()}}, file), invalid_argument, "temporary");
  EXPECT_ERROR(load(Bindings{{"w", constant.values<float>()}}, file), invalid_argument, "const");
}

TEST(Fields, AViewIsMappedWhereTheBytesAllow) {
  const std::vector<std::byte> bytes = read_file(fixture("loading/views.pt"));
  const auto inside = [&](const TensorView& view) {
    return view.data() >= bytes.data() && view.data() < bytes.data() + bytes.size();
  };
  std::map<std::string, TensorView> views;
  load(views, open(bytes));
  EXPECT_TRUE(inside(views["transposed"]));
  EXPECT_EQ(views["transposed"].strides(), (Shape{1, 3}));
  EXPECT_THAT(views["transposed"].to_vector<int>(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_FALSE(inside(views["negated"]));
  EXPECT_THAT(views["negated"].values<float>(), ElementsAre(-2));

  load(views, fixture("loading/views.pt"));  // The mapping outlives the checkpoint.
  EXPECT_THAT(views["plain"].values<float>(), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(Fields, ABufferMayLieOnADevice) {
  const auto device = std::make_shared<TestDevice>(24);
  const Buffer buffer{device->pointer(), DType::float32, {3, 2}, {}, device};
  const Checkpoint file = checkpoint_of({{"w", iota({2, 3}, 0, DType::float16)}});
  load(transposed(buffer), file);
  EXPECT_THAT(checkpoint_of({{"w", buffer}})["w"].as<std::vector<int>>(),
              ElementsAre(0, 3, 1, 4, 2, 5));
  device->broken = true;
  EXPECT_ERROR(load(transposed(buffer), file), device, "fell off", "partly written");
}

TEST(Fields, TiedOnesNeedOneTensorOrEqualOnes) {
  Tensor embedding(DType::float32, {2});
  const Bindings model{{"embed", embedding}, {"head", embedding}};
  EXPECT_THAT(load(model, checkpoint_of({{"embed", iota({2}, 1)}})).applied,
              ElementsAre("embed", "head"));
  load(model, checkpoint_of({{"embed", iota({2}, 3)}, {"head", iota({2}, 3)}}));
  EXPECT_ERROR(load(model, checkpoint_of({{"embed", iota({2}, 5)}, {"head", iota({2}, 6)}})),
               mismatch, "head", "shares its memory with embed");
  EXPECT_THAT(floats(embedding), ElementsAre(3, 4));
}

TEST(Fields, OneThatIsTiedToARefusedOneIsNotApplied) {
  Tensor table(DType::int8, {1});
  Tensor other;
  const LoadReport report =
      load({{"embed", table}, {"head", table}, {"other", other}},
           checkpoint_of({{"embed", iota({1}, 300)}, {"other", iota({1})}}), {.validate = false});
  EXPECT_THAT(report.applied, ElementsAre("other"));
  EXPECT_THAT(report.errors, ElementsAre(testing::StartsWith("embed: int8 cannot hold"),
                                         "head: it shares its memory with embed"));
}

TEST(Fields, EmptyOnesAreTiedToo) {
  const auto shared = std::make_shared<Tensor>();
  const Bindings model{{"embed", shared}, {"head", shared}};
  EXPECT_ERROR(load(model, checkpoint_of({{"embed", iota({2}, 5)}, {"head", iota({2}, 6)}})),
               mismatch, "head", "shares its memory with embed");
  EXPECT_ERROR(load(model, checkpoint_of({{"embed", iota({2, 3})}, {"head", iota({3, 2})}})),
               mismatch, "head", "shares its memory with embed");
  const Checkpoint rounded =
      checkpoint_of({{"embed", std::vector{1.001F}}, {"head", iota({1}, 1, DType::bfloat16)}});
  EXPECT_ERROR(load(model, rounded), mismatch, "shares its memory with embed");
  TensorView view;
  EXPECT_ERROR(
      load({{"a", view}, {"b", view}}, checkpoint_of({{"a", iota({2, 3})}, {"b", iota({3, 2})}})),
      mismatch, "shares its memory with a");
  EXPECT_TRUE(shared->empty());
  EXPECT_THAT(load(model, checkpoint_of({{"head", iota({2}, 1)}})).applied,
              ElementsAre("head", "embed"));
  EXPECT_THAT(floats(*shared), ElementsAre(1, 2));
}

TEST(Fields, AreTiedByTheirElementsAndNotByTheirAddress) {
  std::array<float, 4> square{};
  const auto view = [&](Shape shape, Shape strides) {
    return Buffer{square.data(), DType::float32, std::move(shape), std::move(strides)};
  };
  EXPECT_ERROR(load({{"row", view({2}, {1})}, {"column", view({2}, {2})}},
                    checkpoint_of({{"row", iota({2})}})),
               mismatch, "column", "not in the file");

  const Bindings model{{"matrix", view({2, 2}, {})}, {"flipped", view({2, 2}, {1, 2})}};
  const Tensor matrix = iota({2, 2}, 1);
  EXPECT_ERROR(load(model, checkpoint_of({{"matrix", matrix}, {"flipped", matrix}})), mismatch,
               "flipped", "shares its memory with matrix");
  std::vector<float> flipped{1, 3, 2, 4};
  load(model, checkpoint_of({{"matrix", matrix}, {"flipped", shaped(flipped, {2, 2})}}));
  EXPECT_THAT(square, ElementsAre(1, 2, 3, 4));
  std::vector<float> zeros(4);
  soft_update(model, {{"matrix", shaped(zeros, {2, 2})}, {"flipped", shaped(zeros, {2, 2})}}, 0.5);
  EXPECT_THAT(square, ElementsAre(0.5, 1, 1.5, 2)) << "it is blended once";
}

// Its pointers are only offsets from one base, as with an OpenCL buffer.
struct Handle : Device {
  static inline float base = 0;
  float value = 0;
  void upload(void*, const void* host, std::size_t bytes) override {
    std::memcpy(&value, host, bytes);
  }
  void download(void* host, const void*, std::size_t bytes) override {
    std::memcpy(host, &value, bytes);
  }
};

TEST(Fields, OneAddressOnTwoDevicesIsNoTie) {
  const auto a = std::make_shared<Handle>();
  const auto b = std::make_shared<Handle>();
  const Bindings model{{"a", Buffer{&Handle::base, DType::float32, {1}, {}, a}},
                       {"b", Buffer{&Handle::base, DType::float32, {1}, {}, b}}};
  load(model, checkpoint_of({{"a", iota({1}, 1)}, {"b", iota({1}, 2)}}));
  EXPECT_EQ(b->value, 2);
  const Checkpoint saved = open(to_bytes(model));
  EXPECT_EQ(saved["a"].as<float>(), 1);
  EXPECT_EQ(saved["b"].as<float>(), 2);
}

struct Layer {
  virtual ~Layer() = default;
  Tensor scale;
  STATEDICT_FIELDS(Layer, scale)
};
struct Shifted : Layer {
  Tensor shift;
  static void statedict_fields(auto& self, auto& field) {
    Layer::statedict_fields(self, field);
    field("shift", self.shift);
  }
};
struct Virtual {
  virtual ~Virtual() = default;
  virtual void list(FieldVisitor& field) = 0;
  static void statedict_fields(auto& self, auto& field) { self.list(field); }
};
struct Override : Virtual {
  Shifted layer;
  void list(FieldVisitor& field) override { field("", layer); }
};

TEST(Fields, APointerToABaseDropsNoWeight) {
  const Checkpoint file = checkpoint_of({{"scale", iota({1})}, {"shift", iota({2})}});
  const std::unique_ptr<Layer> base = std::make_unique<Shifted>();
  EXPECT_ERROR(load(base, file), invalid_argument, "Shifted is held as a", "virtual function");
  EXPECT_ERROR(to_bytes(base), invalid_argument, "Shifted is held as a");
  const std::unique_ptr<Virtual> dispatching = std::make_unique<Override>();
  EXPECT_THAT(load(dispatching, file).applied, ElementsAre("scale", "shift"));
}

TEST(Fields, ACheckpointIsItsOwnSubtreeWhenNamesChangeInsideIt) {
  Tensor weight;
  Checkpoint ema;
  const Bindings model{{"run.net.a.w", weight}, {"run.ema", ema}};
  const auto run = [](const std::string& name) {
    const Dict inner{{"step", 5}, {name, iota({1})}};
    return checkpoint_of({{"run", Dict{{"net", Dict{{name, iota({1})}}}, {"ema", inner}}}});
  };
  const auto expect_whole = [&](const std::string& name, const LoadOptions& options) {
    ema = {};
    load(model, run(name), options);
    EXPECT_THAT(ema.keys(), ElementsAre("step", name));
  };
  expect_whole("a._checkpoint_wrapped_module.w", {});
  expect_whole("_orig_mod.a.w", {});
  expect_whole("a.inner.w", {.remap = {{R"(\.inner\.)", "."}}});
  expect_whole("w", {.remap = {{R"(\.w$)", ".a.w"}}});

  load({{"renamed", ema}}, run("w"), {.remap = {{R"(^run\.net)", "renamed"}}});
  EXPECT_THAT(ema.keys(), ElementsAre("w"));
  load({{"all", ema}}, run("w"), {.remap = {{"^", "all."}}});
  EXPECT_THAT(ema.keys(), ElementsAre("run"));
}

TEST(Fields, ACheckpointFindsItsSubtreeUnderAnyRenaming) {
  Tensor weight;
  std::array<Checkpoint, 2> parts;
  const Bindings model{{"weight", weight}, {"parts", parts}};
  const auto file = [](const std::string& prefix, const std::string& second) -> Dict {
    return {{prefix + "weight", iota({1})},
            {prefix + "parts.0.4", iota({1}, 1)},
            {prefix + "parts." + second + ".4", iota({1}, 2)}};
  };
  load(model, checkpoint_of({{"run", file("module.", "1")}}));
  EXPECT_EQ(parts[1][4].as<float>(), 2);
  parts = {};
  load(model, checkpoint_of(file("", "3")), {.compact_indices = true});
  EXPECT_EQ(parts[1][4].as<float>(), 2);
  EXPECT_ERROR(load(model, checkpoint_of(file("", "1")),
                    {.transforms = {transform::reshape("parts", {1, 1})}}),
               mismatch, "parts.0", "no transform can reach inside");
  EXPECT_ERROR(load(model, checkpoint_of(file("", "1")),
                    {.remap = {{R"(parts\.1\.4)", "parts.0.5"}}, .allow_partial = true}),
               mismatch, "parts.0", "the remap leaves no such one");
}

}  // namespace
}  // namespace statedict::test
