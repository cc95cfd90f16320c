// A stand-in for the CUDA runtime, with two GPUs in host memory, so that cuda_test.cpp also runs on
// a machine without one. A stream does its work only when something waits for it.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "statedict/cuda.hpp"
#include "support/tensors.hpp"

struct CUstream_st {
  std::vector<std::function<void()>> queued;
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
};

namespace {

struct Allocation {
  std::vector<std::byte> bytes;
  int gpu;
};

std::mutex runtime_mutex;
std::map<const void*, Allocation> allocations;
CUstream_st default_stream;
thread_local int current_gpu = 0;
std::atomic<int> choices_of_gpu_0 = 0;
std::atomic<int> copies_by_other_threads = 0;
std::atomic<int> events_made = 0;
const std::thread::id main_thread = std::this_thread::get_id();

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard lock(runtime_mutex);
  (stream != nullptr ? *stream : default_stream).queued.push_back(std::move(work));
  return cudaSuccess;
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

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  const std::lock_guard lock(runtime_mutex);
  Allocation made{std::vector<std::byte>(bytes), current_gpu};
  *memory = made.bytes.data();
  allocations.emplace(*memory, std::move(made));
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const std::lock_guard lock(runtime_mutex);
  return allocations.erase(memory) == 1 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  *memory = std::malloc(bytes);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* memory) {
  const std::lock_guard lock(runtime_mutex);
  const auto found = allocations.find(memory);
  attributes->type = found != allocations.end() ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  attributes->device = found != allocations.end() ? found->second.gpu : 0;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(runtime_mutex);
  for (const auto& work : std::exchange((stream != nullptr ? *stream : default_stream).queued, {}))
    work();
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
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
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

  cudaSetDevice(0);
  load(field, values);
  EXPECT_EQ(current_gpu, 0);
  cudaFree(memory);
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
