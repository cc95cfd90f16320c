// Registers a LibTorch backend whose pointers the host cannot follow, to stand for an accelerator.

#include <ATen/EmptyTensor.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <atomic>
#include <cstdlib>

#include "support.hpp"

namespace statedict::test {
namespace {

constexpr auto kBackend = c10::DeviceType::PrivateUse1;
const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
std::atomic<std::size_t> largest_copy = 0;

// Between a host address and one that no process can map.
void* flip(void* address) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) ^ (1ULL << 55));
}

struct FarAllocator final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    void* const memory = std::calloc(bytes + 1, 1);
    return {flip(memory), memory, std::free, {kBackend, 0}};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(flip(to), flip(const_cast<void*>(from)), bytes);
  }
} far_allocator;

torch::Tensor near(const torch::Tensor& t) {
  return t.is_cpu() ? t
                    : at::from_blob(flip(t.data_ptr()), t.sizes(), t.strides(), t.scalar_type());
}

at::Tensor far_empty(at::IntArrayRef shape, std::optional<at::ScalarType> dtype,
                     std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                     std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(shape, &far_allocator, kKeys, c10::dtype_or_default(dtype),
                                   format);
}

at::Tensor far_strided(at::IntArrayRef shape, at::IntArrayRef strides,
                       std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                       std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(shape, strides, &far_allocator, kKeys,
                                           c10::dtype_or_default(dtype));
}

at::Tensor far_copy(const at::Tensor& from, const at::Tensor& to, bool) {
  largest_copy = std::max(largest_copy.load(), to.nbytes());
  near(to).copy_(near(from));
  return to;
}

C10_REGISTER_GUARD_IMPL(PrivateUse1, c10::impl::NoOpDeviceGuardImpl<kBackend>)
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", far_empty);
  library.impl("empty_strided", far_strided);
  library.impl("_copy_from", far_copy);
}

torch::Tensor far(at::IntArrayRef shape, at::IntArrayRef strides, at::ScalarType dtype) {
  return far_strided(shape, strides, dtype, {}, {}, {});
}

TEST(TorchDevice, MovesATensorInBoundedPieces) {
  const torch::Tensor values = torch::randn({3000, 1000});
  const torch::Tensor tensor = far({3000, 1000}, {1, 3000}, torch::kFloat64);
  largest_copy = 0;
  load(tensor, snapshot(values));
  EXPECT_TRUE(near(tensor).equal(values.to(torch::kFloat64)));
  EXPECT_LE(largest_copy, tensor.nbytes() / 4);
  EXPECT_TRUE(torch_tensor(snapshot(tensor)).equal(near(tensor)));
}

TEST(TorchDevice, PutsStateBesideEachParameter) {
  const std::vector<torch::Tensor> parameters = {
      far({3, 3}, {3, 1}, torch::kFloat64), torch::zeros(3, torch::kBFloat16),
      far({0}, {1}, torch::kFloat32), far({2}, {1}, torch::kFloat32)};
  optim::Adam optimizer(parameters);
  const Checkpoint file = python_file("adam");
  load({{"model.1.weight", parameters[2]}, {"optimizer", optimizer}}, file, {.allow_unused = true});
  EXPECT_TRUE(near(parameters[2]).equal(torch_tensor(file["model.1.weight"])));
  const Checkpoint saved = snapshot(optimizer);
  for (int i = 0; i < 3; ++i) {
    const auto& state = *optimizer.state().at(parameters[i].unsafeGetTensorImpl());
    const torch::Tensor moment = static_cast<const optim::AdamParamState&>(state).exp_avg();
    EXPECT_EQ(moment.device(), parameters[i].device());
    EXPECT_EQ(moment.dtype(), parameters[i].dtype());
    const torch::Tensor expected = torch_tensor(file["optimizer.state"][i]["exp_avg"]);
    EXPECT_TRUE(near(moment).equal(expected.to(moment.dtype())));
    EXPECT_TRUE(torch_tensor(saved["state"][i]["exp_avg"]).equal(near(moment)));
  }
}

}  // namespace
}  // namespace statedict::test
