// A `Device` over the CUDA runtime. The core runs at least two threads against it, each with a
// pinned buffer: one fills or empties its buffer while the other's is on the bus.
#include <cuda.h>

#include <limits>
#include <map>
#include <mutex>
#include <new>
#include <string>

#include "statedict/cuda.hpp"

namespace statedict::cuda {
namespace {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the caller's next check would report it again.
  throw Error(ErrorKind::device, std::string(call) + ": " + cudaGetErrorString(status));
}

// Calls a function of the driver. The runtime finds it, so that a program that links this bridge
// also starts on a machine without a driver.
template <class Function>
class DriverCall {
 public:
  explicit DriverCall(const char* name) : name_(name) {
    constexpr unsigned kVersion = 12000;
    void* address = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &address, kVersion, cudaEnableDefault, nullptr),
          name);
    function_ = reinterpret_cast<Function*>(address);
  }

  void operator()(auto... arguments) const {
    // The two interfaces number their errors alike.
    check(static_cast<cudaError_t>(unchecked(arguments...)), name_);
  }
  CUresult unchecked(auto... arguments) const noexcept {
    return function_ != nullptr ? function_(arguments...) : CUDA_ERROR_NOT_FOUND;
  }

 private:
  const char* name_;
  Function* function_;
};

struct Driver {
  DriverCall<decltype(cuDeviceGet)> find{"cuDeviceGet"};
  DriverCall<decltype(cuDevicePrimaryCtxRetain)> retain{"cuDevicePrimaryCtxRetain"};
  DriverCall<decltype(cuDevicePrimaryCtxRelease)> release{"cuDevicePrimaryCtxRelease"};
  DriverCall<decltype(cuCtxPushCurrent)> push{"cuCtxPushCurrent"};
  DriverCall<decltype(cuCtxPopCurrent)> pop{"cuCtxPopCurrent"};
};

const Driver& driver() {
  static const Driver calls;
  return calls;
}

// Makes a GPU this thread's current one for a while. cudaSetDevice could not undo that: going back
// on a thread that never chose a GPU would create a context on GPU 0.
class CurrentGpu {
 public:
  explicit CurrentGpu(int index) {
    driver_.find(&gpu_, index);
    driver_.retain(&context_, gpu_);
    try {
      driver_.push(context_);
    } catch (...) {
      driver_.release.unchecked(gpu_);
      throw;
    }
  }
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu() {
    driver_.pop.unchecked(&context_);
    driver_.release.unchecked(gpu_);
  }

 private:
  const Driver& driver_ = driver();
  CUdevice gpu_ = 0;
  CUcontext context_ = nullptr;
};

cudaPointerAttributes attributes_of(const void* memory) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, memory), "cudaPointerGetAttributes");
  return attributes;
}

// Pinning costs far more than a copy, so buffers are kept: as many as were ever in use at once.
// The pool owns their memory, because cudaDeviceReset frees what the runtime allocated.
class PinnedPool {
 public:
  std::shared_ptr<void> lend(std::size_t bytes) {
    constexpr std::size_t kLargestPage = 65536;  // Two registered buffers cannot share a page.
    const std::size_t size = (bytes / kLargestPage + 1) * kLargestPage;
    Spares::node_type spare = take(size);
    if (spare.empty())
      spare = Spares{{size, operator new (size, std::align_val_t{kLargestPage})}}.extract(size);
    void* const data = spare.mapped();
    std::shared_ptr<void> lent(data, [this, spare = std::move(spare)](void*) mutable {
      const std::lock_guard lock(mutex_);
      spares_.insert(std::move(spare));
    });
    if (attributes_of(data).type == cudaMemoryTypeUnregistered)
      check(cudaHostRegister(data, size, cudaHostRegisterPortable), "cudaHostRegister");
    return lent;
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

// Never destroyed: the runtime may have shut down by then, and could not unpin the buffers.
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
    if (cudaEventRecord(done, stream_) == cudaSuccess)
      return check(cudaEventSynchronize(done), "cudaEventSynchronize");
    // Another GPU's stream takes the copy, but not the event.
    cudaGetLastError();
    check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
  }

  int index_;
  cudaStream_t stream_;
};

int gpu_of(const void* memory) {
  const cudaPointerAttributes attributes = attributes_of(memory);
  if (attributes.type == cudaMemoryTypeDevice) return attributes.device;
  if (attributes.type != cudaMemoryTypeManaged)
    throw Error(ErrorKind::device, "this memory is on no GPU; host memory needs no Device");
  // Managed memory belongs to no GPU. The work to wait for is on the one that the caller uses.
  int current = 0;
  check(cudaGetDevice(&current), "cudaGetDevice");
  return current;
}

}  // namespace

std::shared_ptr<Device> device_of(const void* memory, cudaStream_t stream) {
  // These handles can mean another stream on each thread. The legacy stream waits for them all.
  if (stream == nullptr || stream == cudaStreamPerThread) stream = cudaStreamLegacy;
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
