#include <gmock/gmock.h>

#include <cmath>
#include <complex>
#include <deque>
#include <limits>
#include <random>
#include <thread>

#include "channel/support.hpp"
#include "statedict/save_async.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"

namespace statedict::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using Floats = std::vector<float>;

struct Norm {
  Tensor weight = iota({2, 3});
  std::int64_t batches = 7;
  std::string label = "first";
  STATEDICT_FIELDS(Norm, weight, batches, label)
};

TEST(Snapshot, OutlivesTheModelAndItsChanges) {
  auto model = std::make_unique<Norm>();
  const Checkpoint frozen = snapshot({{"model", *model}, {"epoch", 4}, {"none", Tensor()}});
  model->weight.values<float>()[0] = 99;
  model.reset();

  Norm copy{{}, 0, ""};
  load(copy, frozen["model"]);
  EXPECT_EQ(floats(copy.weight), floats(iota({2, 3})));
  EXPECT_EQ(copy.batches, 7);
  EXPECT_EQ(copy.label, "first");
  EXPECT_EQ(frozen["epoch"].as<int>(), 4);
  EXPECT_EQ(frozen["none"].as<Tensor>().shape(), Shape{0});
}

TEST(Snapshot, KeepsTiesAndUndoesLayouts) {
  Tensor table = iota({2, 3});
  const Checkpoint frozen = snapshot({{"in", table}, {"out", table}, {"t", transposed(table)}});
  EXPECT_EQ(frozen["in"].as<TensorView>().data(), frozen["out"].as<TensorView>().data());
  EXPECT_NE(frozen["in"].as<TensorView>().data(), table.data());
  EXPECT_THAT(frozen["t"].as<Floats>(), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST(Snapshot, CopiesObjectsAndCyclesAndLetsGoOfItsSource) {
  Checkpoint original = cyclic_checkpoint();
  const std::weak_ptr source = detail::Internal::subtree(original).tree;
  const Checkpoint frozen = snapshot(original);
  original = {};
  EXPECT_TRUE(source.expired());
  EXPECT_EQ(frozen["thing"].class_name(), "lib.Thing");
  ASSERT_EQ(frozen.entries().size(), 1);
  EXPECT_THAT(frozen["thing.0"].as<Floats>(), ElementsAre(0, 1));
}

TEST(Snapshot, NamesATensorThatCannotBeRead) {
  using namespace detail;
  const auto tree = std::make_shared<Tree>();
  const Checkpoint meta = Internal::checkpoint(
      tree, tree->add(unreadable_tensor(DType::float32, {2}, ErrorKind::unsupported, "no data")));
  EXPECT_ERROR(snapshot({{"bias", meta}}), unsupported, "snapshot", "bias", "no data");
}

TEST(SaveAsync, WritesTheModelAsItWasAtTheCall) {
  const TempFolder folder;
  Norm model;
  std::promise<void> changed;
  const std::future<void> gate = changed.get_future();
  auto saving = save_async(folder / "a.pt", {{"model", model}},
                           {.where = [&](const Entry&) { return gate.wait(), true; }});
  model.weight.values<float>()[0] = 99;
  changed.set_value();
  EXPECT_THAT(saving.get().files, ElementsAre(folder / "a.pt"));
  EXPECT_EQ(floats(load_tensor(folder / "a.pt", "model.weight")), floats(iota({2, 3})));
}

TEST(SaveAsync, AppliesRulesByTypeAsASaveDoes) {
  const TempFolder folder;
  const Norm model;
  const SaveOptions options{.transforms = {transform::transpose(field_of<Norm>("weight")),
                                           transform::rename<Norm>("weight", "gamma")}};
  save_async(folder / "a.pt", {{"model", model}}, options).get();
  EXPECT_EQ(read_file(folder / "a.pt"), to_bytes({{"model", model}}, options));
  EXPECT_THAT(load_tensor(folder / "a.pt", "model.gamma").shape(), ElementsAre(3, 2));
}

TEST(SaveAsync, TheLastSaveCalledWins) {
  const TempFolder folder;
  const SaveOptions slow{.where = [](const Entry&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return true;
  }};
  auto first = save_async(folder / "a.pt", iota({1}, 1), slow);
  save_async(folder / "." / "a.pt", iota({1}, 2)).get();
  first.get();
  EXPECT_THAT(floats(load_tensor(folder / "a.pt")), ElementsAre(2));
  first = save_async(folder / "a.pt", iota({1}, 3), slow);
  save(folder / "a.pt", iota({1}, 4));
  first.get();
  EXPECT_THAT(floats(load_tensor(folder / "a.pt")), ElementsAre(4));
  first = save_async({folder_store(folder / ""), "a.pt"}, iota({1}, 5), slow);
  save(folder / "a.pt", iota({1}, 6));
  first.get();
  EXPECT_THAT(floats(load_tensor(folder / "a.pt")), ElementsAre(6));
}

#if GTEST_HAS_DEATH_TEST
TEST(SaveAsync, AnErrorThatNobodyGetsFailsTheProgram) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [](bool gets) {
    try {
      const TempFolder folder;
      auto saving = save_async(folder / "absent/a.pt", Norm());
      gets ? static_cast<void>(saving.get()) : saving.wait();
    } catch (const Error&) {
    }
    std::exit(0);
  };
  EXPECT_EXIT(run(true), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(run(false), testing::ExitedWithCode(1), "background failed.*absent");
}
#endif

TEST(SoftUpdate, SmallStepsAddUpInNarrowTypes) {
  constexpr int kSteps = 300;
  constexpr double kTau = 0.001;
  const double exact = 1.25 - 0.25 * std::pow(1 - kTau, kSteps);
  for (const auto& [dtype, unit] :
       {std::pair(DType::bfloat16, 0x1p-7), {DType::float16, 0x1p-10}}) {
    Tensor target = tensor_of(Floats(64, 1)).to(dtype);
    Tensor constant = iota({64}).to(dtype);
    for (int step = 0; step < kSteps; ++step) {
      soft_update({{0, target}, {1, constant}}, {{0, Floats(64, 1.25F)}, {1, iota({64})}}, kTau);
    }
    for (const float value : floats(target)) EXPECT_NEAR(value, exact, 3 * unit) << dtype;
    EXPECT_EQ(floats(constant), floats(iota({64})));
  }
}

TEST(SoftUpdate, RefusesASourceBeyondTheTargetsRange) {
  Tensor target = iota({2}).to(DType::float16);
  EXPECT_ERROR(soft_update(target, Floats{1, 1e9F}, 0.5), range, "float16");
  EXPECT_THAT(floats(target), ElementsAre(0, 1));
}

TEST(SoftUpdate, TakesAPath) {
  const TempFolder folder;
  Floats values{2, 4};
  save(folder / "a.pt", Floats{0, 8});
  soft_update(values, folder / "a.pt", 0.5);
  EXPECT_THAT(values, ElementsAre(1, 6));
}

TEST(SaveAsync, DeliversEveryErrorThroughTheFuture) {
  const TempFolder folder;
  auto nowhere = save_async(folder / "absent/a.pt", Norm());
  auto unreadable = save_async(folder / "a.pt", Buffer{nullptr, DType::float32, {2}});
  EXPECT_ERROR(nowhere.get(), io, "absent");
  EXPECT_ERROR(unreadable.get(), invalid_argument, "no data");
}

TEST(SoftUpdate, AveragesFloatsAndCopiesTheRest) {
  Norm target;
  const Norm source{iota({2, 3}, 4), 9, "second"};
  EXPECT_EQ(soft_update(target, source, 0.25).applied.size(), 3);
  EXPECT_EQ(floats(target.weight), floats(iota({2, 3}, 1)));
  EXPECT_EQ(target.batches, 9);
  EXPECT_EQ(target.label, "second");
}

TEST(SoftUpdate, FollowsTheFormulaForEveryLengthAndType) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> values(-4, 4);
  const std::pair<DType, double> types[] = {{DType::float64, 1e-14},
                                            {DType::float32, 1e-6},
                                            {DType::float16, 1e-3},
                                            {DType::bfloat16, 8e-3}};
  for (const auto& [dtype, tolerance] : types) {
    for (const std::size_t count : {1, 3, 15, 16, 17, 100, 70'001}) {
      std::vector<double> drawn(count);
      std::ranges::generate(drawn, [&] { return values(random); });
      Tensor target = tensor_of(drawn).to(dtype);
      std::ranges::generate(drawn, [&] { return values(random); });
      const std::vector<double> before = target.to_vector<double>();
      soft_update(target, drawn, 0.3);
      const std::vector<double> after = target.to_vector<double>();
      double worst = 0;
      for (std::size_t i = 0; i < count; ++i) {
        worst = std::max(worst, std::abs(after[i] - (0.3 * drawn[i] + 0.7 * before[i])));
      }
      EXPECT_LE(worst, tolerance) << dtype << " x " << count;
    }
  }
}

TEST(SoftUpdate, BlendsEveryKindOfField) {
  const auto device = std::make_shared<TestDevice>(24);
  const Buffer remote{device->pointer(), DType::float32, {2, 3}, {1, 2}, device};
  load(remote, snapshot(iota({2, 3})));
  Floats padded{0, 3, -1, 1, 4, -1, 2, 5};
  const Buffer columns{padded.data(), DType::float32, {2, 3}, {1, 3}};
  std::deque<float> scattered{0, 1};
  TensorView view(iota({2}));
  std::vector<std::complex<float>> complex{{0, 4}};
  double number = 0;
  Tensor empty;
  Tensor tied = iota({2});
  const Tensor matrix = iota({2, 3}, 4);
  const Tensor pair = iota({2}, 4);

  soft_update({{0, remote},
               {1, columns},
               {2, scattered},
               {3, view},
               {4, complex},
               {5, number},
               {6, empty},
               {7, tied},
               {8, tied}},
              {{0, matrix},
               {1, matrix},
               {2, pair},
               {3, pair},
               {4, Floats{4}},
               {5, 4},
               {6, pair},
               {7, pair},
               {8, iota({2}, 4)}},
              0.25);
  EXPECT_THAT(snapshot(remote).as<Floats>(), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(padded, ElementsAre(1, 4, -1, 2, 5, -1, 3, 6));
  EXPECT_THAT(scattered, ElementsAre(1, 2));
  EXPECT_THAT(view.to_vector<float>(), ElementsAre(1, 2));
  EXPECT_EQ(complex[0], std::complex<float>(1, 3));
  EXPECT_EQ(number, 1);
  EXPECT_THAT(floats(empty), ElementsAre(4, 5));
  EXPECT_THAT(floats(tied), ElementsAre(1, 2));
}

TEST(SoftUpdate, BlendsLargeTransposedTensorsOnSeveralThreads) {
  Tensor target = iota({1500, 1501});
  const Tensor ahead = iota({1500, 1501}, 2);
  soft_update(transposed(target), snapshot(transposed(ahead)), 0.5, {.threads = 3});
  EXPECT_TRUE(floats(target) == floats(iota({1500, 1501}, 1)));
}

TEST(SoftUpdate, KeepsConstantsAndBothEndsExact) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Floats constants{0.1F, 1e-5F, 1.7F, -kInfinity};
  Floats target = constants;
  for (int step = 0; step < 100; ++step) soft_update(target, constants, 0.005);
  EXPECT_EQ(target, constants);
  soft_update(target, Floats(4, kInfinity), 0);
  EXPECT_EQ(target, constants);
  soft_update(target, Floats(4, 2), 1);
  EXPECT_THAT(target, Each(2));
}

TEST(SoftUpdate, RefusesWhatDoesNotFitAndChangesNothing) {
  Tensor first = iota({2});
  Tensor second = iota({3});
  TensorView view(iota({3}));
  Checkpoint subtree;
  const Checkpoint source = checkpoint_of({{"a", iota({2}, 5)}, {"b", iota({4})}});
  EXPECT_ERROR(soft_update({{"a", first}, {"b", second}}, source, 0.5), mismatch, "[3]", "[4]");
  EXPECT_ERROR(soft_update({{"a", first}, {"b", view}}, source, 0.5), mismatch, "[3]", "[4]");
  EXPECT_ERROR(soft_update({{"a", first}, {"b", subtree}}, source, 0.5), invalid_argument, "'b'");
  for (const double tau : {-0.1, 1.1, std::nan("")}) {
    EXPECT_ERROR(soft_update({{"a", first}}, source, tau), invalid_argument, "tau");
  }
  EXPECT_THAT(floats(first), ElementsAre(0, 1));
}

TEST(Snapshot, OwnsTheAttributesThatAModuleDoesNotList) {
  const auto path = fixture("variants/special/unlisted.pt");
  const Checkpoint frozen = snapshot(open(path));
  EXPECT_EQ(frozen.keys(), open(path).keys());
  EXPECT_EQ(frozen["bias"].kind(), Checkpoint::Kind::none);
  EXPECT_EQ(frozen["cache"].as<std::vector<int>>(), (std::vector{0, 1, 2}));
  EXPECT_ERROR(frozen["absent"].as<Tensor>(), unsupported, "meta device");
}

}  // namespace
}  // namespace statedict::test
