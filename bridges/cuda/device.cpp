// A `Device` over the CUDA runtime. The core runs at least two threads against it, each with a
// pinned buffer: one fills or empties its buffer while the other's is on the bus.
#include <limits>
#include <map>
#include <mutex>
#include <string>

#include "statedict/cuda.hpp"
#include "statedict/detail/threads.hpp"

namespace statedict::cuda {
namespace {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the caller's next check would report it again.
  throw Error(ErrorKind::device, std::string(call) + ": " + cudaGetErrorString(status));
}

// Makes a GPU this thread's current one for a while.
class CurrentGpu {
 public:
  explicit CurrentGpu(int index) : index_(index) {
    check(cudaGetDevice(&before_), "cudaGetDevice");
    if (before_ != index_) check(cudaSetDevice(index_), "cudaSetDevice");
  }
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu() {
    // A new thread starts on GPU 0, and going back to it would create a context there.
    if (before_ != index_ && !detail::is_helper_thread()) cudaSetDevice(before_);
  }

 private:
  int index_;
  int before_ = 0;
};

// Pinning costs far more than a copy, so buffers are kept: as many as were ever in use at once.
class PinnedPool {
 public:
  std::shared_ptr<void> lend(std::size_t bytes) {
    Spares::node_type spare = take(bytes);
    if (spare.empty()) {
      void* data = nullptr;
      check(cudaHostAlloc(&data, bytes, cudaHostAllocPortable), "cudaHostAlloc");
      spare = Spares{{bytes, data}}.extract(bytes);
    }
    void* const data = spare.mapped();
    return {data, [this, spare = std::move(spare)](void*) mutable {
              const std::lock_guard lock(mutex_);
              spares_.insert(std::move(spare));
            }};
  }

 private:
  using Spares = std::multimap<std::size_t, void*>;

  Spares::node_type take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    return spares_.extract(bytes);
  }

  std::mutex mutex_;
  Spares spares_;
};

// Never destroyed: the runtime may have shut down by then, and frees the buffers itself.
PinnedPool& pinned_pool() {
  static auto* const pool = new PinnedPool;
  return *pool;
}

class Gpu final : public Device {
 public:
  Gpu(int index, cudaStream_t stream) : index_(index), stream_(stream) {}

  void upload(void* device, const void* host, std::size_t bytes) override {
    copy([&] { return cudaMemcpyAsync(device, host, bytes, cudaMemcpyDefault, stream_); });
  }
  void upload_rows(void* device, std::size_t pitch, const void* host, std::size_t row_bytes,
                   std::size_t rows) override {
    // The runtime takes no greater pitch.
    if (pitch > std::numeric_limits<int>::max())
      return Device::upload_rows(device, pitch, host, row_bytes, rows);
    copy([&] {
      return cudaMemcpy2DAsync(device, pitch, host, row_bytes, row_bytes, rows, cudaMemcpyDefault,
                               stream_);
    });
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    copy([&] { return cudaMemcpyAsync(host, device, bytes, cudaMemcpyDefault, stream_); });
  }

  std::shared_ptr<void> allocate_staging(std::size_t bytes) override {
    const CurrentGpu current(index_);
    return pinned_pool().lend(bytes);
  }

  // Under unified addressing, all of a process's GPUs have one.
  [[nodiscard]] const void* address_space() const noexcept override {
    static const char unified = 0;
    return &unified;
  }

 private:
  // Waits for this copy alone, and asleep, so that the other thread gets the CPU.
  template <class Enqueue>
  void copy(const Enqueue& enqueue) const {
    const CurrentGpu current(index_);
    cudaEvent_t done = nullptr;
    check(cudaEventCreateWithFlags(&done, cudaEventBlockingSync | cudaEventDisableTiming),
          "cudaEventCreate");
    const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> guard(done, cudaEventDestroy);
    check(enqueue(), "cudaMemcpyAsync");
    check(cudaEventRecord(done, stream_), "cudaEventRecord");
    check(cudaEventSynchronize(done), "cudaEventSynchronize");
  }

  int index_;
  cudaStream_t stream_;
};

int gpu_of(const void* memory) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, memory), "cudaPointerGetAttributes");
  if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) {
    throw Error(ErrorKind::device, "this memory is on no GPU; host memory needs no Device");
  }
  return attributes.device;
}

}  // namespace

std::shared_ptr<Device> device_of(const void* memory, cudaStream_t stream) {
  // That handle means another stream on each thread. The legacy stream waits for them all.
  if (stream == cudaStreamPerThread) stream = cudaStreamLegacy;
  const std::pair key(gpu_of(memory), stream);

  // Fields on one stream share a device, and so a thread's staging buffer.
  static std::mutex mutex;
  static std::map<std::pair<int, cudaStream_t>, std::weak_ptr<Device>> devices;
  const std::lock_guard lock(mutex);
  std::erase_if(devices, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Device> device = devices[key].lock();
  if (!device) devices[key] = device = std::make_shared<Gpu>(key.first, stream);
  return device;
}

Buffer buffer(void* data, DType dtype, Shape shape, cudaStream_t stream) {
  // cudaMalloc gives null for no bytes.
  return {data, dtype, std::move(shape), {}, data != nullptr ? device_of(data, stream) : nullptr};
}

}  // namespace statedict::cuda
