// The options of a load, its search, its messages, and that it is all or nothing.
#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <sstream>

#include "steps/driver.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace statedict::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Tensors = std::map<std::string, Tensor>;

struct Affine {
  Tensor weight;
  Tensor bias;
  STATEDICT_FIELDS(Affine, weight, bias)
};

struct Net {
  Affine fc1{Tensor(DType::float32, {3, 2}), {}};
  Affine head{{}, Tensor(DType::float32, {10})};
  STATEDICT_FIELDS(Net, fc1, head)
};

Dict weights(const std::string& prefix = "", float first = 1) {
  return {{prefix + "fc1.weight", iota({3, 2}, first)},
          {prefix + "fc1.bias", iota({3}, first)},
          {prefix + "head.weight", iota({10, 3}, first)},
          {prefix + "head.bias", iota({10}, first)}};
}

bool untouched(const Net& net) {
  return floats(net.fc1.weight) == std::vector<float>(6) && net.fc1.bias.empty() &&
         net.head.weight.empty() && floats(net.head.bias) == std::vector<float>(10);
}

std::string text_of(const auto& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

std::vector<std::string> names_after(const Checkpoint& file, const LoadOptions& options) {
  Tensors tensors;
  return load(tensors, file, options).applied;
}

TEST(Load, OneErrorListsEveryProblemWithItsCure) {
  Net net;
  const Checkpoint file = checkpoint_of({{"fc1.weight", iota({2, 3})},
                                         {"fc1.bias", iota({3})},
                                         {"head.weight", iota({10, 3})},
                                         {"fc2.bias", iota({10})}});
  EXPECT_ERROR(load(net, file), mismatch, "Net: 2 problems\n",
               "  fc1.weight  the model has [3, 2], the file [2, 3]; declare the field as "
               "transposed(...)?\n",
               "  head.bias   not in the file; the unused fc2.bias has the same shape [10]");
  EXPECT_TRUE(untouched(net));

  const LoadReport report = load(net, file, {.allow_partial = true, .validate = false});
  EXPECT_THAT(report.applied, ElementsAre("fc1.bias", "head.weight"));
  EXPECT_THAT(report.missing, ElementsAre("head.bias"));
  EXPECT_THAT(report.unused, ElementsAre("fc2.bias"));
  EXPECT_THAT(report.errors, ElementsAre(HasSubstr("fc1.weight")));
  EXPECT_THAT(text_of(report), HasSubstr("1 missing: head.bias"));
  EXPECT_EQ(floats(net.fc1.weight), std::vector<float>(6));
}

TEST(Load, UnusedTensorsAndEmptyLoads) {
  Net net;
  const Checkpoint file = checkpoint_of(weights().add("extra", iota({1})).add("epoch", 3));
  EXPECT_ERROR(load(net, file, {.allow_unused = false}), mismatch,
               "1 problem\n  extra  not in the model");
  EXPECT_ERROR(load(net, checkpoint_of({{"x", iota({1})}}), {.allow_partial = true}), mismatch,
               "no field is filled", "has x");
  EXPECT_ERROR(load(net, file, {.include = {"nothing"}}), mismatch, "filters");
  EXPECT_TRUE(untouched(net));
}

TEST(Load, SearchesForTheOneRootThatHoldsTheModel) {
  Net net;
  const LoadReport report =
      load(net, checkpoint_of({{"epoch", 1}, {"run", {{"model", weights()}}}}));
  EXPECT_EQ(report.top_level_key, "run.model");
  EXPECT_THAT(text_of(report), HasSubstr("found the model under 'run.model'"));
  load(net, checkpoint_of({{"state_dict", weights("module._orig_mod.", 2)}}));
  EXPECT_EQ(floats(net.head.bias)[0], 2);
  load(net, checkpoint_of({{"module", weights("", 3)}}));
  EXPECT_EQ(floats(net.head.bias)[0], 3);

  const Checkpoint both = checkpoint_of({{"model", weights()}, {"ema", weights("", 4)}});
  EXPECT_ERROR(load(net, both), mismatch, "'model', 'ema'", "top_level_key");
  EXPECT_ERROR(load(net, both, {.top_level_key = ""}), mismatch, "not in the file");
  EXPECT_ERROR(load(net, both, {.top_level_key = "net"}), not_found, "'net'", "model, ema");
  load(net, both, {.top_level_key = "ema"});
  EXPECT_EQ(floats(net.head.bias)[0], 4);
}

TEST(Load, SuggestsOtherPrefixesAndNeverGuesses) {
  Net net;
  const Checkpoint file = checkpoint_of(weights("net."));
  EXPECT_ERROR(load(net, file), mismatch, "top_level_key = \"net\"");
  EXPECT_EQ(load(net, file, {.top_level_key = "net"}).applied.size(), 4);
}

TEST(Load, FiltersSelectByAnyRuleAndExcludeWins) {
  const Checkpoint file = checkpoint_of(weights());
  const auto large = [](const Entry& entry) { return entry.shape()[0] == 10; };
  EXPECT_THAT(names_after(file, {.include = {{"1\\.w", "d\\.b"}}}),
              ElementsAre("fc1.weight", "head.bias"));
  EXPECT_THAT(
      names_after(file, {.names = {"fc1.bias", "fc1"}, .where = large, .exclude = {"weight"}}),
      ElementsAre("fc1.bias", "head.bias"));
  Net net;
  const LoadReport report = load(net, file, {.exclude = {"^head"}, .allow_unused = false});
  EXPECT_THAT(report.skipped, ElementsAre("head.weight", "head.bias"));
  EXPECT_THAT(report.missing, IsEmpty());
  EXPECT_ERROR(load(net, file, {.include = {"*.bias"}}), invalid_argument, "*.bias", "glob");

  std::vector<Affine> layers;
  const Checkpoint stack = checkpoint_of({{"0.weight", iota({1})},
                                          {"0.bias", iota({1})},
                                          {"2.weight", iota({1}, 2)},
                                          {"2.bias", iota({1})}});
  load(layers, stack, {.exclude = {"^0"}, .compact_indices = true});
  EXPECT_THAT(floats(layers.at(1).weight), ElementsAre(2));
}

TEST(Load, RemapsRunInOrderAndReplaceEveryMatch) {
  const Checkpoint file = checkpoint_of({{"a.b.a", iota({1})}});
  const auto renamed = [&](Remap remap) {
    return names_after(file, {.remap = std::move(remap)}).at(0);
  };
  EXPECT_EQ(renamed({{"a", "x"}, {R"(x\.(b))", "$1_"}}), "b_.x");
  EXPECT_EQ(renamed({{R"((?<first>\w)\.(?P<second>b))", R"(${second}\1)"}}), "ba.a");
  EXPECT_EQ(renamed({{"(.*)", "m.$1"}}), "m.a.b.a");
  EXPECT_EQ(renamed({{"^", "m."}, {"$", "$$"}}), "m.a.b.a$");
  EXPECT_EQ(renamed({{"^a\\.", ""}}), "b.a");
  EXPECT_ERROR(renamed({{"(a)", "$2"}}), invalid_argument, "no group '2'");
  EXPECT_ERROR(renamed({{"(", ""}}), invalid_argument, "RE2");
  EXPECT_ERROR(names_after(checkpoint_of(weights()), {.remap = {{"fc1|head", "x"}}}),
               invalid_argument, "fc1.weight and head.weight", "x.weight");
  EXPECT_THAT(
      names_after(
          checkpoint_of({{"a.0.b.3", iota({1})}, {"a.0.b.10", iota({1})}, {"a.4.b.7", iota({1})}}),
          {.compact_indices = true}),
      ElementsAre("a.0.b.0", "a.0.b.1", "a.1.b.0"));
}

TEST(Load, PrecisionRoundsFloatsAndRefusesOverflow) {
  Tensor kept;
  std::vector<double> widened;
  Tensor counter;
  const Tensor values = tensor_of<float>({1.0001F, 6e4F, INFINITY});
  load({{"kept", kept}, {"widened", widened}, {"counter", counter}},
       checkpoint_of({{"kept", values}, {"widened", values}, {"counter", tensor_of<int>({70001})}}),
       {.precision = DType::float16});
  EXPECT_EQ(kept.dtype(), DType::float16);
  EXPECT_THAT(widened, ElementsAre(1, 6e4, INFINITY));
  EXPECT_THAT(counter.values<int>(), ElementsAre(70001));
  EXPECT_ERROR(load(widened, checkpoint_of({{"x", tensor_of<float>({1, 2, 1e6})}}),
                    {.precision = DType::float16}),
               range, "would overflow float16");
  EXPECT_ERROR(load(kept, checkpoint_of({{"x", values}}), {.precision = DType::int8}),
               invalid_argument, "int8");
}

TEST(Load, ARangeErrorLeavesEveryFieldAsItWas) {
  Tensor sized(DType::float32, {1});
  std::vector<std::uint8_t> bytes = {7, 7};
  const Checkpoint file = checkpoint_of({{"a", iota({1}, 1)}, {"b", tensor_of<int>({1, 256})}});
  EXPECT_ERROR(load({{"a", sized}, {"b", bytes}}, file), range, "b  uint8 cannot hold 1 value");
  EXPECT_THAT(floats(sized), ElementsAre(0));
  EXPECT_THAT(load({{"a", sized}, {"b", bytes}}, file, {.validate = false}).errors,
              ElementsAre(HasSubstr("b: ")));
  EXPECT_THAT(floats(sized), ElementsAre(1));
  EXPECT_THAT(bytes, ElementsAre(7, 7));
}

TEST(Load, AWrongChecksumOrACancelLeavesTheModelAsItWas) {
  std::vector<std::byte> bytes = read_file(fixture("loading/net.pt"));
  Net net;
  const auto cancel = [](std::uint64_t, std::uint64_t) { throw std::logic_error("cancelled"); };
  EXPECT_THROW(load(net, open(bytes), {.progress = cancel}), std::logic_error);
  const Tensor last = load_tensor(fixture("loading/net.pt"), "head.bias");
  const auto stored = std::as_bytes(last.values<float>());
  *std::search(bytes.begin(), bytes.end(), stored.begin(), stored.end()) ^= std::byte{1};
  EXPECT_ERROR(load(net, open(bytes)), checksum, "head.bias", "verify_checksums");
  EXPECT_TRUE(untouched(net));

  std::pair<std::uint64_t, std::uint64_t> reported;
  load(net, open(bytes), {.verify_checksums = false, .progress = [&](auto done, auto total) {
                            reported = {done, total};
                          }});
  EXPECT_NE(floats(net.head.bias), floats(last));
  EXPECT_EQ(reported, (std::pair<std::uint64_t, std::uint64_t>(196, 196)));
}

TEST(Load, OneTensor) {
  EXPECT_THAT(floats(load_tensor(fixture("loading/bare.pt"))), ElementsAre(0, 1, 2));
  Tensor tensor;
  EXPECT_THAT(load(tensor, fixture("loading/bare.pt")).applied, ElementsAre("tensor"));
  EXPECT_ERROR(load_tensor(fixture("loading/net.pt")), not_found, "4 tensors: fc1.weight");
  EXPECT_ERROR(load_tensor(fixture("loading/net.pt"), "head.bais"), not_found,
               "did you mean head.bias?");
}

// Keeps its weight as [in, out], and calls the parameters of its norm gamma and beta.
struct Dense {
  Tensor weight;
  Tensor bias;
  STATEDICT_FIELDS(Dense, weight, bias)
};
struct Norm {
  Tensor gamma;
  Tensor beta;
  STATEDICT_FIELDS(Norm, gamma, beta)
};
struct Block {
  Dense fc;
  std::optional<Norm> norm;
  Affine plain;
  STATEDICT_FIELDS(Block, fc, norm, plain)
};

TEST(Transforms, SelectByTheTypeThatOwnsAField) {
  const std::vector<Transform> rules = {
      transform::transpose(field_of<Dense>("weight")), transform::rename<Norm>("gamma", "weight"),
      transform::rename<Norm>("beta", "bias"), transform::transpose(field_of<Net>("absent"))};
  const Checkpoint file = open(fixture("loading/blocks.pt"));
  std::vector<Block> blocks;
  load(blocks, file, {.transforms = rules});
  ASSERT_EQ(blocks.size(), 2);
  const Checkpoint expected = file["expected"];
  EXPECT_EQ(floats(blocks[1].fc.weight), expected["fc_transposed"].as<std::vector<float>>());
  EXPECT_EQ(floats(blocks[1].plain.weight), file["model.1.plain.weight"].as<std::vector<float>>());
  EXPECT_EQ(floats(blocks[1].norm->beta), file["model.1.norm.bias"].as<std::vector<float>>());

  Dense dense;
  EXPECT_ERROR(load(dense, file["model.0.fc"],
                    {.transforms = {transform::transpose(field_of<Dense>("wieght"))}}),
               mismatch, "'wieght'", "matches no tensor");
  EXPECT_ERROR(load(dense, file["model.0.fc"], {.transforms = {transform::transpose("wieght")}}),
               mismatch, "matches no tensor");
  EXPECT_ERROR(load(dense, file["model.0.fc"], {.transforms = {transform::transpose("bias")}}),
               mismatch, "transpose of bias", "[3]");
}

TEST(Transforms, OneListServesBothWaysInAnyOrder) {
  const Transform flip = transform::transpose(field_of<Norm>("gamma"));
  const Transform rename = transform::rename<Norm>("gamma", "weight");
  const Checkpoint file = checkpoint_of({{"weight", iota({2, 2})}, {"beta", iota({2})}});
  for (const auto& rules : {std::vector{flip, rename}, std::vector{rename, flip}}) {
    Norm norm;
    load(norm, file, {.transforms = rules});
    EXPECT_THAT(floats(norm.gamma), ElementsAre(0, 2, 1, 3));
    EXPECT_TRUE(compare(open(to_bytes(norm, {.transforms = rules})), file));
    norm = {};
    load(norm, checkpoint_of({{"gamma", iota({2, 2})}, {"beta", iota({2})}}),
         {.transforms = rules});
    EXPECT_THAT(floats(norm.gamma), ElementsAre(0, 2, 1, 3)) << "the file needs no rename";
  }
}

TEST(Transforms, ARuleByTypeIsNeverSkippedInSilence) {
  Dense dense;
  const Checkpoint halves =
      checkpoint_of({{"top", iota({1, 2})}, {"bottom", iota({1, 2})}, {"bias", iota({2})}});
  const Transform flip = transform::transpose(field_of<Dense>("weight"));
  const Transform join = transform::concatenate("top", {"bottom"}, "weight");
  EXPECT_ERROR(load(dense, halves, {.transforms = {flip, join}}), mismatch, "transpose of weight",
               "move it later");
  load(dense, halves, {.transforms = {join, flip}});
  EXPECT_THAT(floats(dense.weight), ElementsAre(0, 0, 1, 1));

  Block block{dense, {}, {iota({2, 2}), iota({2})}};
  EXPECT_ERROR(
      load(block, snapshot(block), {.transforms = {transform::transpose(field_of<Block>("fc"))}}),
      mismatch, "'fc'", "matches no tensor");
  EXPECT_ERROR(to_bytes(snapshot(dense), {.transforms = {flip}}), mismatch, "matches no tensor");
  EXPECT_ERROR(to_bytes({{"model", snapshot(dense)}}, {.transforms = {flip}}), mismatch,
               "matches no tensor");
  SaveReport report;
  const Checkpoint both =
      open(to_bytes({{"model", dense}, {"ema", snapshot(dense)}}, {.transforms = {flip}}, &report));
  EXPECT_THAT(report.notes, ElementsAre(HasSubstr("has no types: ema")));

  // A list that is shared with other models still serves beside a checkpoint.
  Affine linear;
  Checkpoint ema;
  load({{"model", linear}, {"ema", ema}}, both, {.transforms = {flip}});
  EXPECT_NO_THROW(static_cast<void>(to_bytes(
      {{"model", linear}, {"config", checkpoint_of({{"lr", 0.1}})}}, {.transforms = {flip}})));
}

TEST(Transforms, EqualPyTorch) {
  const Checkpoint file = open(fixture("loading/transforms.pt"));
  const auto doubled = [](Tensor tensor) {
    for (float& value : tensor.values<float>()) value *= 2;
    return tensor;
  };
  Tensors results;
  load(
      results, file["input"],
      {.transforms = {transform::permute("^conv", {2, 3, 1, 0}),
                      transform::reshape("^conv", {-1, 4}), transform::slice("^table", 0, 1, -1, 2),
                      transform::split(R"((\w+)\.qkv)", {"$1.q", "$1.k", "$1.v"}),
                      transform::split("^uneven", {"small", "large"}, 1, {1, 3}),
                      transform::concatenate(R"(\.gate$)", {".up"}, ".fused", 1),
                      transform::transpose("fused"), transform::fold_weight_norm(),
                      transform::apply("^scale$", doubled)}});
  const Checkpoint expected = file["expected"];
  ASSERT_EQ(results.size(), expected.entries().size());
  for (const Entry& entry : expected.entries()) {
    SCOPED_TRACE(entry.name());
    const Tensor& result = results.at(entry.name());
    EXPECT_EQ(result.shape(), entry.shape());
    EXPECT_EQ(result.dtype(), entry.dtype());
    // PyTorch sums a norm in float32, and we do in float64.
    const float tolerance = entry.name().starts_with("norm") ? 1e-6F : 0;
    EXPECT_THAT(floats(result),
                testing::Pointwise(testing::FloatNear(tolerance), floats(entry.read())));
  }
  EXPECT_ERROR(
      load(results, file["input"], {.transforms = {transform::split("table", {"a", "b"})}}),
      mismatch, "split of table", "[7, 2]");
  EXPECT_ERROR(
      load(results, file["input"], {.transforms = {transform::concatenate("gate", {"down"}, "x")}}),
      mismatch, "no tensor mlp.down");
}

TEST(Checkpoint, FollowsPathsThroughNestedAndFlatKeys) {
  const Checkpoint file = checkpoint_of({{"model", weights()}, {7, List().add(1.5).add("x")}});
  EXPECT_THAT(file.keys(), ElementsAre("model", "7"));
  EXPECT_THAT(file["model.fc1"].keys(), ElementsAre("weight", "bias"));
  EXPECT_EQ(file["model"]["fc1"]["bias"].kind(), Checkpoint::Kind::tensor);
  EXPECT_EQ(file[7][0].as<double>(), 1.5);
  EXPECT_EQ(file["7.1"].as<std::string>(), "x");
  EXPECT_FALSE(file.contains("model.fc"));
  EXPECT_ERROR(file[7][0].as<int>(), range, "[7.0]");
  EXPECT_ERROR(file["model.fc1.bias"].as<float>(), mismatch, "[3]");
}

TEST(Select, KeepsTheNestingWhereNamesAllow) {
  const Checkpoint file = checkpoint_of(
      {{"model", {{"a.w", 1}, {"b.w", 2}}}, {"list", List().add("x").add("y")}, {"epoch", 4}});
  EXPECT_EQ(text_of(detail::select(file, {.exclude = {"^model\\.b", "epoch"}})),
            "{'model': {'a.w': 1}, 'list': ['x', 'y']}");
  EXPECT_EQ(text_of(detail::select(file, {.include = {"list\\.1"}})), "{'list': {1: 'y'}}");
  EXPECT_EQ(text_of(detail::select(file, {.include = {"model"}, .remap = {{"^model", "net"}}})),
            "{'net': {'a.w': 1, 'b.w': 2}}");
  EXPECT_EQ(text_of(detail::select(file, {.include = {"model"}, .remap = {{"^model\\.a", "c"}}})),
            "{'c.w': 1, 'model': {'b.w': 2}}");
}

}  // namespace
}  // namespace statedict::test
