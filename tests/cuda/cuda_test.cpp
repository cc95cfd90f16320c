#include "statedict/cuda.hpp"

#include <cstring>
#include <thread>

#include <gmock/gmock.h>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace statedict::test {
namespace {

TEST(CudaErrors, HostMemoryOrNoDriverIsADeviceError) {
  float host = 0;
  EXPECT_ERROR(cuda::buffer(&host, {1}), device);
}

class Cuda : public testing::Test {
 protected:
  static constexpr std::int64_t kRows = 2000;
  static constexpr std::int64_t kColumns = 1501;

  void SetUp() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) GTEST_SKIP() << "there is no GPU";
    ASSERT_EQ(cudaMalloc(&memory, values.nbytes()), cudaSuccess);
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  }
  void TearDown() override {
    if (stream != nullptr) cudaStreamDestroy(stream);
    if (memory != nullptr) cudaFree(memory);
  }

  Buffer field() { return cuda::buffer(static_cast<float*>(memory), {kRows, kColumns}, stream); }

  Tensor values{DType::float32, {kRows, kColumns}};
  void* memory = nullptr;
  cudaStream_t stream = nullptr;
};

TEST_F(Cuda, LoadsSavesAndSnapshots) {
  const TempFolder folder;
  values = iota({kRows, kColumns});
  save(folder / "in.pt", values);
  load(field(), folder / "in.pt");
  std::vector<float> host(values.numel());
  ASSERT_EQ(cudaMemcpy(host.data(), memory, values.nbytes(), cudaMemcpyDeviceToHost), cudaSuccess);
  EXPECT_TRUE(host == floats(values));
  EXPECT_TRUE(snapshot(field()).as<std::vector<float>>() == host);
  save(folder / "out.pt", field());
  EXPECT_TRUE(read_file(folder / "out.pt") == read_file(folder / "in.pt"));
}

TEST_F(Cuda, WorksAfterAReset) {
  values = iota({kRows, kColumns});
  load(field(), snapshot(values));
  TearDown();
  ASSERT_EQ(cudaDeviceReset(), cudaSuccess);
  SetUp();
  load(field(), snapshot(values));
  EXPECT_TRUE(compare(field(), values, {.rtol = 0, .atol = 0}));
}

TEST_F(Cuda, FollowsTheWorkOnItsStream) {
  ASSERT_EQ(cudaMemsetAsync(memory, 0, values.nbytes(), stream), cudaSuccess);
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  // A copy that did not wait its turn would find the zeros.
  const auto pause = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); };
  ASSERT_EQ(cudaLaunchHostFunc(stream, pause, nullptr), cudaSuccess);
  ASSERT_EQ(cudaMemsetAsync(memory, 0x3f, values.nbytes(), stream), cudaSuccess);
  std::memset(values.data(), 0x3f, values.nbytes());
  EXPECT_TRUE(snapshot(field()).as<std::vector<float>>() == floats(values));
}

TEST_F(Cuda, LeavesTheGapsOfAPitchedField) {
  ASSERT_EQ(cudaMemsetAsync(memory, 0, values.nbytes(), stream), cudaSuccess);
  Buffer pitched = field();
  pitched.shape = {kRows, 500};
  for (const std::int64_t step : {1, 3}) {
    pitched.strides = {kColumns, step};
    load(pitched, snapshot(iota(pitched.shape, 1)));
    for (std::int64_t i = 0; i < kRows * 500; ++i)
      values.values<float>()[i / 500 * kColumns + i % 500 * step] = static_cast<float>(i + 1);
    EXPECT_TRUE(compare(field(), values, {.rtol = 0, .atol = 0}));
  }
}

TEST_F(Cuda, ConvertsTransposesAndAverages) {
  const Tensor other = iota({kColumns, kRows}, 0, DType::float64);
  load(transposed(field()), snapshot(other));
  soft_update(field(), values, 0.5);
  const auto halved = snapshot(transposed(field())).as<std::vector<float>>();
  EXPECT_EQ(halved[2], 1);
  EXPECT_EQ(halved.back(), (kRows * kColumns - 1) / 2.0);
}

}  // namespace
}  // namespace statedict::test
