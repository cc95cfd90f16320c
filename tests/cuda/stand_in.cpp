// A stand-in for the CUDA runtime, with two GPUs in host memory, so that cuda_test.cpp also runs on
// a machine without one. A stream does its work only when something waits for it.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <thread>
#include <vector>

#include "statedict/cuda.hpp"
#include "support/tensors.hpp"

struct CUctx_st {
  int gpu;
};

struct CUstream_st {
  int gpu = 0;
  std::vector<std::function<void()>> queued;
};

struct CUevent_st {
  int gpu = 0;
  cudaStream_t stream = nullptr;
};

namespace {

struct Allocation {
  std::vector<std::byte> bytes;
  int gpu;
  cudaMemoryType type;
};

std::mutex runtime_mutex;
std::map<const void*, Allocation> allocations;
std::set<const void*> pinned;
std::array<CUctx_st, 2> contexts{{{0}, {1}}};
std::array<CUstream_st, 2> legacy_streams{{{0, {}}, {1, {}}}};
thread_local std::array<CUstream_st, 2> own_streams{{{0, {}}, {1, {}}}};
thread_local int current_gpu = 0;
thread_local std::vector<int> earlier_gpus;
std::atomic<int> choices_of_gpu_0 = 0;
std::atomic<int> copies_by_other_threads = 0;
std::atomic<int> events_made = 0;
const std::thread::id main_thread = std::this_thread::get_id();

// As in a program that is compiled with a default stream for each thread.
CUstream_st& named(cudaStream_t stream) {
  if (stream == cudaStreamLegacy) return legacy_streams.at(current_gpu);
  return stream != nullptr ? *stream : own_streams.at(current_gpu);
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard lock(runtime_mutex);
  named(stream).queued.push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t allocate(void** memory, std::size_t bytes, cudaMemoryType type) {
  const std::lock_guard lock(runtime_mutex);
  Allocation made{std::vector<std::byte>(bytes), current_gpu, type};
  *memory = made.bytes.data();
  allocations.emplace(*memory, std::move(made));
  return cudaSuccess;
}

CUresult find_gpu(CUdevice* gpu, int index) {
  *gpu = index;
  return CUDA_SUCCESS;
}

CUresult retain_context(CUcontext* context, CUdevice gpu) {
  choices_of_gpu_0 += gpu == 0 ? 1 : 0;
  *context = &contexts.at(gpu);
  return CUDA_SUCCESS;
}

CUresult release_context(CUdevice /*gpu*/) { return CUDA_SUCCESS; }

CUresult push_context(CUcontext context) {
  earlier_gpus.push_back(std::exchange(current_gpu, context->gpu));
  return CUDA_SUCCESS;
}

CUresult pop_context(CUcontext* /*context*/) {
  current_gpu = earlier_gpus.back();
  earlier_gpus.pop_back();
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 2;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = current_gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  choices_of_gpu_0 += gpu == 0 ? 1 : 0;
  current_gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "an error of the stand-in"; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*status*/) {
  const std::map<std::string_view, void*> functions{
      {"cuDeviceGet", reinterpret_cast<void*>(find_gpu)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(retain_context)},
      {"cuDevicePrimaryCtxRelease", reinterpret_cast<void*>(release_context)},
      {"cuCtxPushCurrent", reinterpret_cast<void*>(push_context)},
      {"cuCtxPopCurrent", reinterpret_cast<void*>(pop_context)}};
  *function = functions.at(name);
  return cudaSuccess;
}

cudaError_t cudaDeviceReset() {
  const std::lock_guard lock(runtime_mutex);
  pinned.clear();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return allocate(memory, bytes, cudaMemoryTypeDevice);
}

cudaError_t cudaMallocManaged(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return allocate(memory, bytes, cudaMemoryTypeManaged);
}

cudaError_t cudaFree(void* memory) {
  const std::lock_guard lock(runtime_mutex);
  return allocations.erase(memory) == 1 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaHostRegister(void* memory, std::size_t /*bytes*/, unsigned /*flags*/) {
  const std::lock_guard lock(runtime_mutex);
  return pinned.insert(memory).second ? cudaSuccess : cudaErrorHostMemoryAlreadyRegistered;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* memory) {
  const std::lock_guard lock(runtime_mutex);
  const auto found = allocations.find(memory);
  const auto on_host = pinned.contains(memory) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  attributes->type = found != allocations.end() ? found->second.type : on_host;
  attributes->device = found != allocations.end() ? found->second.gpu : 0;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st{current_gpu, {}};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(runtime_mutex);
  for (const auto& work : std::exchange(named(stream).queued, {})) work();
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return enqueue(stream, [=] { function(argument); });
}

cudaError_t cudaMemsetAsync(void* memory, int byte, std::size_t bytes, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memset(memory, byte, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  copies_by_other_threads += std::this_thread::get_id() != main_thread ? 1 : 0;
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
  return enqueue(stream, [=] {
    for (std::size_t row = 0; row < height; ++row)
      std::memcpy(static_cast<char*>(to) + row * to_pitch,
                  static_cast<const char*>(from) + row * from_pitch, width);
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  ++events_made;
  *event = new CUevent_st{current_gpu, nullptr};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->gpu != named(stream).gpu) return cudaErrorInvalidResourceHandle;
  event->stream = stream;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaStreamSynchronize(event->stream); }

}  // extern "C"

namespace statedict::test {
namespace {

// Choosing a GPU creates a context on it, which takes hundreds of MB of its memory.
TEST(CudaStandIn, WorkOnTheSecondGpuNeverChoosesTheFirst) {
  const Checkpoint values = snapshot(iota({2000, 2000}));
  void* memory = nullptr;
  cudaSetDevice(1);
  cudaMalloc(&memory, 16'000'000);
  choices_of_gpu_0 = copies_by_other_threads = 0;
  const Buffer field = cuda::buffer(static_cast<float*>(memory), {2000, 2000});
  for (int round = 0; round < 1000 && copies_by_other_threads == 0; ++round) load(field, values);
  EXPECT_GT(copies_by_other_threads, 0);
  EXPECT_EQ(choices_of_gpu_0, 0);

  std::jthread([&] {  // A user's thread that has chosen no GPU.
    load(field, values);
    EXPECT_EQ(current_gpu, 0);
  })
      .join();
  EXPECT_EQ(choices_of_gpu_0, 0);
  cudaSetDevice(0);
  cudaFree(memory);
}

constexpr float kFourOnes = std::bit_cast<float>(0x01010101);

float read_on_another_thread(const Buffer& field) {
  float value = 0;
  std::jthread([&] { value = snapshot(field).as<std::vector<float>>().at(0); }).join();
  return value;
}

TEST(CudaStandIn, ACopyOnTheStreamOfAnotherGpuIsAwaited) {
  void* memory = nullptr;
  cudaMalloc(&memory, 4);
  CUstream_st stream{1, {}};
  cudaMemsetAsync(memory, 1, 4, &stream);
  EXPECT_EQ(read_on_another_thread(cuda::buffer(static_cast<float*>(memory), {1}, &stream)),
            kFourOnes);
  cudaFree(memory);
}

TEST(CudaStandIn, ManagedMemoryFollowsTheDefaultStreamOfTheCallersGpu) {
  void* memory = nullptr;
  cudaMallocManaged(&memory, 4, cudaMemAttachGlobal);
  cudaSetDevice(1);
  cudaMemsetAsync(memory, 1, 4, cudaStreamLegacy);
  EXPECT_EQ(read_on_another_thread(cuda::buffer(static_cast<float*>(memory), {1})), kFourOnes);
  cudaSetDevice(0);
  cudaFree(memory);
}

TEST(CudaStandIn, BuffersArePinnedAgainAfterAReset) {
  for (int round = 0; round < 2; ++round) {
    cudaDeviceReset();
    void* memory = nullptr;
    cudaMalloc(&memory, 4);
    load(cuda::buffer(static_cast<float*>(memory), {1}), snapshot(iota({1})));
    EXPECT_FALSE(pinned.empty());
    cudaFree(memory);
  }
}

// Each copy has an event, and waits for it.
TEST(CudaStandIn, PitchedAndStridedFieldsTakeFewCopies) {
  const Checkpoint values = snapshot(iota({2000, 1500}));
  void* memory = nullptr;
  cudaMalloc(&memory, 24'000'000);
  for (const Shape& strides : {Shape{1536, 1}, Shape{3000, 2}}) {
    Buffer field = cuda::buffer(static_cast<float*>(memory), {2000, 1500});
    field.strides = strides;
    events_made = 0;
    load(field, values);
    EXPECT_LT(events_made, 40);
    events_made = 0;
    EXPECT_TRUE(compare(snapshot(field), values));
    EXPECT_LT(events_made, 80);
  }
  cudaFree(memory);
}

}  // namespace
}  // namespace statedict::test
