// Makes fields of CUDA memory. Link `statedict::cuda`.
//
//   static void statedict_fields(auto& self, auto& field) {
//     field("weight", sd::cuda::buffer(self.weight, {self.rows, self.columns}));
//   }
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <utility>

#include "statedict/statedict.hpp"

namespace statedict::cuda {

/// The GPU that `memory` lies on. Copies go through pinned buffers and are queued on `stream`, so
/// they follow the work that is queued there already. The stream outlives the result. For managed
/// memory, the GPU is this thread's current one. Any thread may use it. Throws `ErrorKind::device`
/// if there is no such GPU.
[[nodiscard]] STATEDICT_API std::shared_ptr<Device> device_of(const void* memory,
                                                              cudaStream_t stream = nullptr);

/// Row-major memory from `cudaMalloc` or `cudaMallocManaged`, as a field. It owns nothing.
[[nodiscard]] STATEDICT_API Buffer buffer(void* data, DType dtype, Shape shape,
                                          cudaStream_t stream = nullptr);

/// The same, with the dtype of `T`.
template <Element T>
[[nodiscard]] Buffer buffer(T* data, Shape shape, cudaStream_t stream = nullptr) {
  return buffer(data, detail::dtype_of<T>, std::move(shape), stream);
}

}  // namespace statedict::cuda
