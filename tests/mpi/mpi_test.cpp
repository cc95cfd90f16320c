// Every rank runs every test, so nothing here may leave a test early on one rank alone.
#include "statedict/mpi.hpp"

#include <gmock/gmock.h>

#include <cstdlib>
#include <deque>
#include <random>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"
#include "support/versioned.hpp"

namespace statedict::test {
namespace {

using testing::Each;
using testing::ElementsAre;

int rank = 0;
int ranks = 0;

bool is_last() { return rank == ranks - 1; }

TEST(Broadcast, NoUpdateIsTornOrStale) {
  std::mt19937 random(1);
  for (std::uint64_t version = 1; version <= 60; ++version) {
    const int root = static_cast<int>(random() % ranks);
    const std::size_t width = version % 10 == 0 ? 300'000 + random() % 400'000 : random() % 5000;
    Versioned model(rank == root ? version : 0, width);
    if (rank != root && (rank + version) % 3 == 0) model.layers.clear();
    mpi::broadcast(model, root);
    EXPECT_TRUE(model.is(version) && model.layers.size() == 3) << "version " << version;
  }
}

TEST(Broadcast, FillsEveryKindOfField) {
  // It spans pieces, which end inside its rows.
  const Tensor large = iota({1100, 1001});
  const Tensor pair = iota({2}, 1);
  if (rank == 0) {
    const Tensor extreme = tensor_of<float>({6e4, 1e-9});
    const Checkpoint sent = checkpoint_of({{"turned", large},
                                           {"remote", large},
                                           {"view", pair},
                                           {"in", pair},
                                           {"out", pair},
                                           {"deque", pair},
                                           {"half", extreme},
                                           {"scalar", iota({}, 3)},
                                           {"none", Tensor()},
                                           {"epoch", 4},
                                           {"name", "net"},
                                           {"unused", iota({5})}});
    EXPECT_TRUE(mpi::broadcast(sent).applied.empty());
    return;
  }
  const auto device = std::make_shared<TestDevice>(large.nbytes());
  const Buffer remote{device->pointer(), DType::float32, large.shape(), {}, device};
  Tensor turned(DType::float64, {1001, 1100}), tied(DType::float32, {2}), half(DType::float16, {2}),
      none;
  TensorView view;
  std::deque<float> deque(2);
  float scalar = 0;
  int epoch = 0;
  std::string name;
  const LoadReport report = mpi::broadcast({{"turned", transposed(turned)},
                                            {"remote", remote},
                                            {"view", view},
                                            {"in", tied},
                                            {"out", tied},
                                            {"deque", deque},
                                            {"half", half},
                                            {"scalar", scalar},
                                            {"none", none},
                                            {"epoch", epoch},
                                            {"name", name}});
  EXPECT_TRUE(snapshot(transposed(turned)).as<std::vector<float>>() == floats(large));
  EXPECT_TRUE(snapshot(remote).as<std::vector<float>>() == floats(large));
  EXPECT_THAT(view.to_vector<float>(), ElementsAre(1, 2));
  EXPECT_THAT(floats(tied), ElementsAre(1, 2));
  EXPECT_THAT(deque, ElementsAre(1, 2));
  EXPECT_EQ(std::tuple(scalar, epoch, name), std::tuple(3, 4, "net"));
  EXPECT_EQ(report.applied.size(), 11);
  EXPECT_THAT(report.unused, ElementsAre("unused"));
  EXPECT_THAT(report.underflowed, ElementsAre(std::pair("half", 1)));
}

TEST(Broadcast, SendsACheckpointWithinACommunicator) {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  Checkpoint all = rank < 2 ? snapshot({{"w", iota({2}, static_cast<float>(rank))}}) : Checkpoint();
  mpi::broadcast(all, 0, half);
  EXPECT_THAT(all["w"].as<std::vector<int>>(), ElementsAre(rank % 2, rank % 2 + 1));
  MPI_Comm_free(&half);
}

TEST(Broadcast, AMismatchOnOneRankFailsAllAndChangesNone) {
  Versioned model(rank, is_last() ? 7 : 8);
  EXPECT_ERROR(mpi::broadcast(model), mismatch, "layers.0", "[7]", is_last() ? "" : "failed");
  EXPECT_TRUE(model.is(rank));
  EXPECT_ERROR(mpi::broadcast(model, rank), invalid_argument, "same root");
  EXPECT_ERROR(mpi::broadcast(model, ranks), invalid_argument, "same root");
  EXPECT_ERROR(mpi::broadcast(model, 0, MPI_COMM_NULL), invalid_argument, "null");
}

TEST(Broadcast, ARankThatRefusesAValueKeepsItsWeights) {
  for (const Shape& shape : {Shape{}, Shape{1}}) {
    std::vector<float> weight(2, static_cast<float>(rank));
    std::int64_t wide = 1000;
    std::int8_t narrow = 0;
    Dict model{{"weight", weight}};
    is_last() ? model.add("count", shaped(narrow, shape)) : model.add("count", shaped(wide, shape));
    EXPECT_ERROR(mpi::broadcast(model), range, "count");
    if (is_last()) {
      EXPECT_THAT(weight, Each(rank));
    }
  }
}

TEST(Broadcast, AFailureInMidStreamEndsItOnAllRanks) {
  for (const int failing : {0, ranks - 1}) {
    Tensor before(DType::float32, {3'000'000}), after = before;
    const auto device = std::make_shared<TestDevice>(4);
    device->broken = rank == failing;
    const Buffer remote{device->pointer(), DType::float32, {1}, {}, device};
    EXPECT_ERROR(mpi::broadcast({{"a", before}, {"b", remote}, {"c", after}}), device, "fell off",
                 rank == 0 ? "" : "partly written");
  }
}

// Each rank has a large piece under way when it hears of the failure.
TEST(Broadcast, AFailureBesideAPendingPieceNeverHangs) {
  for (int round = 0; round < 12; ++round) {
    Tensor before(DType::float32, {1'100'000 + 350'000 * round}),
        after(DType::float32, {3'000'000});
    const auto device = std::make_shared<TestDevice>(4);
    device->broken = rank == round % ranks;
    const Buffer remote{device->pointer(), DType::float32, {1}, {}, device};
    EXPECT_ERROR(mpi::broadcast({{"a", before}, {"b", remote}, {"c", after}}), device, "fell off");
  }
}

TEST(Broadcast, DamageInADistributedCheckpointChangesNoRank) {
  const TempFolder folder;
  std::filesystem::copy(fixture("distributed/special/large"), folder.path());
  std::vector<std::byte> bytes = read_file(folder / "__2_0.distcp");
  bytes[bytes.size() / 2] ^= std::byte{1};
  write_file(folder / "__2_0.distcp", bytes);
  Tensor first(DType::float32, {3'000'000}), w(DType::float32, {300, 1000});
  first.values<float>()[0] = static_cast<float>(rank);
  Checkpoint damaged = open(folder.path())["w"];
  Dict model{{"first", first}};
  rank == 0 ? model.add("w", damaged) : model.add("w", w);
  EXPECT_ERROR(mpi::broadcast(model), checksum, "__2_0.distcp");
  EXPECT_EQ(first.values<float>()[0], rank);
}

TEST(Shard, InASaveCutsAFileAndRefusesAModel) {
  const SaveOptions options{.transforms = {mpi::shard("w", 0)}};
  const Tensor whole = iota({8 * ranks});
  SaveReport report;
  const Checkpoint cut = open(to_bytes(open(to_bytes({{"w", whole}})), options, &report));
  EXPECT_EQ(floats(cut["w"].as<Tensor>()), floats(iota({8}, static_cast<float>(8 * rank))));
  EXPECT_THAT(report.notes, ElementsAre());
  EXPECT_ERROR(to_bytes({{"w", whole}}, options), invalid_argument, "mpi::shard");
}

TEST(Broadcast, FillsAnArenaAndTheViewsOfIt) {
  std::vector<float> arena = rank == 0 ? floats(iota({6})) : std::vector<float>(6);
  mpi::broadcast({{"all", arena}, {"tail", std::span(arena).last(2)}});
  EXPECT_EQ(arena, floats(iota({6})));
}

TEST(Broadcast, GoesPast2GiBInBoundedMemory) {
  constexpr std::int64_t kCount = (std::int64_t{1} << 28) + 1001;
  if (std::getenv("STATEDICT_LARGE_TESTS") == nullptr) {
    GTEST_SKIP() << "it takes 2 GiB on each rank; set STATEDICT_LARGE_TESTS=1";
  }

  Tensor weight(DType::int64, {kCount});
  std::int64_t* const values = weight.values<std::int64_t>().data();
  if (rank == 0) {
    for (std::int64_t i = 0; i < kCount; i += 500) values[i] = i;
    values[kCount - 1] = -1;
  }
  mpi::broadcast(weight);
  std::int64_t wrong = values[kCount - 1] != -1;
  for (std::int64_t i = 0; i < kCount; i += 500) wrong += values[i] != i || values[i + 1] != 0;
  EXPECT_EQ(wrong, 0);
  EXPECT_LT(kernel_figure("/proc/self/status", "VmHWM:"), (2048 + 300) << 10);
}

// Each rank has a copy of the file, as on machines with disks of their own.
class ShardedLoad : public testing::Test {
 protected:
  static constexpr std::int64_t kRows = 64;
  static constexpr std::int64_t kColumns = 16384;

  void write(const std::filesystem::path& path) const {
    save(path, {{"up", matrix}, {"down", Tensor(matrix)}, {"odd", iota({7})}, {"norm", iota({3})}},
         {.durable = false});
  }

  Tensor matrix = iota({kRows, kColumns});
  TempFolder folder;
  std::map<std::string, Tensor> model;
  LoadOptions options{.transforms = {mpi::shard("up|odd", 0), mpi::shard("down", -1)}};
};

TEST_F(ShardedLoad, EachRankReadsOnlyItsOwnSlices) {
  for (const char* const name : {"net.pt", "net.safetensors"}) {
    for (const bool verify : {true, false}) {
      write(folder / name);
      model.clear();
      options.verify_checksums = verify;
      const std::int64_t before = bytes_read_so_far();
      mpi::load(model, folder / name, options);
      const std::int64_t read = bytes_read_so_far() - before;
      // Its slices, and as much again for its share of the checksums.
      EXPECT_LE(read, (verify ? 2 : 1) * 2 * matrix.nbytes() / ranks + 200'000) << name;

      const std::int64_t rows = kRows / ranks;
      const std::int64_t columns = kColumns / ranks;
      EXPECT_TRUE(floats(model["up"]) ==
                  floats(iota({rows, kColumns}, static_cast<float>(rank * rows * kColumns))));
      EXPECT_EQ(model["down"].shape(), (Shape{kRows, columns}));
      EXPECT_EQ(floats(model["down"])[columns + 1], kColumns + rank * columns + 1);
      const std::int64_t step = ranks == 2 ? 4 : 2;  // As torch.chunk cuts 7.
      EXPECT_EQ(floats(model["odd"]),
                floats(iota({step - is_last()}, static_cast<float>(rank * step))));
      EXPECT_THAT(floats(model["norm"]), ElementsAre(0, 1, 2));
    }
  }
}

TEST_F(ShardedLoad, ARankMayGetNothingOfAShortAxis) {
  save(folder / "a.pt", {{"w", iota({1, 2})}}, {.durable = false});
  mpi::load(model, open(folder / "a.pt"), {.transforms = {mpi::shard("w", 0)}});
  EXPECT_EQ(model["w"].shape(), (Shape{rank == 0 ? 1 : 0, 2}));
}

TEST_F(ShardedLoad, AnErrorOnOneRankFailsAllAndChangesNone) {
  const std::filesystem::path path = folder / "net.pt";
  if (!is_last()) write(path);
  EXPECT_ERROR(mpi::load(model, path, options), io, "net.pt", is_last() ? "" : "failed");

  write(path);
  Tensor norm(DType::float32, {is_last() ? 4 : 3});
  EXPECT_ERROR(mpi::load({{"norm", norm}}, path, options), mismatch, "norm", "[4]");
  EXPECT_THAT(floats(norm), Each(0));

  // In the first rank's rows of "up".
  std::vector<std::byte> bytes = read_file(path);
  bytes[10'000] ^= std::byte{1};
  if (rank == 0) write_file(path, bytes);
  EXPECT_ERROR(mpi::load(model, path, options), checksum, "up");
  EXPECT_TRUE(model.empty());
}

TEST_F(ShardedLoad, EachRankChecksTheBytesThatItLoadsFromItsOwnCopy) {
  const std::filesystem::path path = folder / "net.safetensors";
  save(path, {{"down", matrix}}, {.durable = false});
  // The last row's first column, which only the first rank loads.
  std::vector<std::byte> bytes = read_file(path);
  bytes[bytes.size() - kColumns * sizeof(float)] ^= std::byte{1};
  if (rank == 0) write_file(path, bytes);
  EXPECT_ERROR(mpi::load(model, path, {.transforms = {mpi::shard("down", 1)}}), checksum, "down");
}

// A folder that every rank knows, and that rank 0 removes.
struct CommonFolder {
  CommonFolder() { mpi::broadcast({{"path", path}}); }
  ~CommonFolder() { MPI_Barrier(MPI_COMM_WORLD); }
  CommonFolder(const CommonFolder&) = delete;
  CommonFolder& operator=(const CommonFolder&) = delete;

  TempFolder own;
  std::string path = own / "run";
};

TEST(SaveTogether, EachRankWritesItsOwnPartAndTheRestIsWrittenOnce) {
  const CommonFolder folder;
  const Tensor whole = iota({3, 5});
  const Tensor large = iota({100'000});
  const std::vector rules = {transform::split("^qk$", {"q", "k"}, 0, {1, 2}),
                             mpi::shard("^[qk]$", 1)};
  Tensor part;
  load({{"w", part}}, checkpoint_of({{"w", whole}}), {.transforms = {mpi::shard("w", 1)}});
  for (const int epoch : {1, 2}) {
    const SaveReport report =
        mpi::save(folder.path, {{"qk", part}, {"large", large}, {"epoch", epoch}, {"rank", rank}},
                  {.transforms = rules});
    EXPECT_THAT(report.notes, ElementsAre(testing::EndsWith("differ: rank")));
    std::uintmax_t bytes = 0;
    for (const auto& file : report.files) bytes += std::filesystem::file_size(file);
    EXPECT_LT(bytes, large.nbytes() * 11 / 10);
    EXPECT_TRUE(compare({{"qk", whole}, {"large", large}, {"epoch", epoch}, {"rank", 0}},
                        open(std::filesystem::path(folder.path)),
                        {.transforms = {transform::concatenate("^q$", {"k"}, "qk")}}));
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path), {}), ranks + 1);
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

TEST(SaveTogether, AFailureOnOneRankLeavesTheOldCheckpoint) {
  const CommonFolder folder;
  mpi::save(folder.path, {{"w", iota({2})}});
  const Dict other = {{"w", iota({2, is_last() ? 3 : 2})}};
  EXPECT_ERROR(mpi::save(folder.path, other), mismatch, "the ranks differ");
  EXPECT_ERROR(mpi::save(folder.path, {{"expert", iota({2}, is_last() ? 1 : 0)}}), mismatch,
               "values of expert", "mpi::shard");
  EXPECT_ERROR(mpi::save(folder.path, {{"step", rank}}), mismatch, "values of step");
  EXPECT_ERROR(mpi::save(folder.path, other,
                         {.transforms = {transform::transpose("w"), mpi::shard("w", 0)}}),
               invalid_argument, "layout");
  const auto progress = [](std::uint64_t, std::uint64_t) {
    if (is_last()) throw Error(ErrorKind::io, "the disk is full");
  };
  EXPECT_ERROR(
      mpi::save(folder.path, other, {.transforms = {mpi::shard("w", 1)}, .progress = progress}), io,
      "the disk is full");
  EXPECT_THAT(floats(load_tensor(folder.path)), ElementsAre(0, 1));
}

TEST(RunTogether, RotatesInTheBackgroundAndGivesEachRankItsOwn) {
  const CommonFolder common;
  const CheckpointFolder folder(common.path,
                                {.keep = 1, .keep_best = {"loss"}, .group = mpi::group()});
  const std::vector rules = {mpi::shard("^w$", 0)};
  Tensor part(DType::float32, {2});
  int seed = -1;
  const auto restore = [&] {
    return folder.restore({{"w", part}, {"seed", seed}}, {.transforms = rules});
  };
  EXPECT_EQ(restore(), std::nullopt);
  std::future<SaveReport> saving;
  for (const int step : {1, 2, 3}) {
    saving = folder.save_async(step, {{"w", iota({2}, step + rank)}, {"seed", 10 * rank}},
                               {.transforms = rules}, {{"loss", step}});
  }
  EXPECT_EQ(saving.get().files.size(), ranks + 1);
  EXPECT_THAT(folder.steps(), ElementsAre(1, 3));
  EXPECT_EQ(restore(), 3);
  EXPECT_THAT(floats(part), ElementsAre(3 + rank, 4 + rank));
  EXPECT_EQ(seed, 10 * rank);

  seed = -1;
  Tensor wrong(DType::float32, {is_last() ? 3 : 2});
  EXPECT_ERROR(folder.restore({{"w", wrong}, {"seed", seed}}, {.transforms = rules}), mismatch,
               "w");
  EXPECT_EQ(seed, -1);
}

}  // namespace
}  // namespace statedict::test

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &statedict::test::rank);
  MPI_Comm_size(MPI_COMM_WORLD, &statedict::test::ranks);
  testing::InitGoogleMock(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
