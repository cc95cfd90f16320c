// LibTorch's tensors and modules as fields.

#include <ATen/EmptyTensor.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/nn/module.h>

#include <array>
#include <map>
#include <string>

#include "errors.hpp"
#include "statedict/torch.hpp"

namespace statedict {
namespace {

// Both libraries spell dtypes as Python does, so their names join them in any LibTorch release.
const std::map<at::ScalarType, DType>& dtypes() {
  static const auto table = [] {
    std::map<at::ScalarType, DType> known;
    for (int i = 0; i < static_cast<int>(at::ScalarType::Undefined); ++i) {
      const auto type = static_cast<at::ScalarType>(i);
      if (const auto dtype = parse_dtype(c10::getDtypeNames(type).first)) known[type] = *dtype;
    }
    return known;
  }();
  return table;
}

at::ScalarType scalar_type(DType dtype) {
  for (const auto& [type, ours] : dtypes()) {
    if (ours == dtype) return type;
  }
  throw Error(ErrorKind::unsupported, c10::str("this LibTorch has no ", to_string(dtype)));
}

// Copies through LibTorch, so that every backend works. Pointers only give offsets into the
// storage, because some backends have no addresses.
class StorageDevice final : public Device {
 public:
  explicit StorageDevice(const at::Tensor& tensor)
      : storage_(tensor.storage()),
        key_(tensor.options().computeDispatchKey()),
        stream_(c10::impl::VirtualGuardImpl(tensor.device().type()).getStream(tensor.device())) {}

  void upload(void* device, const void* host, std::size_t bytes) override {
    copy(on_device(device, bytes), on_host(host, bytes));
  }
  void upload_rows(void* device, std::size_t pitch, const void* host, std::size_t row_bytes,
                   std::size_t rows) override {
    const std::array sizes = {static_cast<std::int64_t>(rows),
                              static_cast<std::int64_t>(row_bytes)};
    const at::Tensor pitched = on_device(device, row_bytes);
    pitched.unsafeGetTensorImpl()->set_sizes_and_strides(
        sizes, std::array<std::int64_t, 2>{static_cast<std::int64_t>(pitch), 1});
    copy(pitched, on_host(host, rows * row_bytes).view(sizes));
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    copy(on_host(host, bytes), on_device(device, bytes));
  }
  // Each tensor has a device of its own, so a thread's buffer serves them all.
  std::shared_ptr<void> allocate_staging(std::size_t bytes) override {
    thread_local std::weak_ptr<at::Tensor> current;
    std::shared_ptr<at::Tensor> staging = current.lock();
    if (!staging || staging->nbytes() < bytes) {
      const auto options = at::dtype(at::kByte).pinned_memory(stream_.device().is_cuda());
      current = staging = std::make_shared<at::Tensor>(detail::translating(ErrorKind::device, [&] {
        return at::empty({static_cast<std::int64_t>(bytes)}, options);
      }));
    }
    return {staging, staging->data_ptr()};
  }
  [[nodiscard]] const void* address_space() const noexcept override {
    return storage_.unsafeGetStorageImpl();
  }

 private:
  // The caller's stream orders the copy after the work that the caller has queued.
  void copy(const at::Tensor& to, const at::Tensor& from) const {
    detail::translating(ErrorKind::device, [&] {
      const c10::StreamGuard stream(stream_);
      to.copy_(from);
    });
  }

  [[nodiscard]] at::Tensor on_device(const void* first, std::size_t bytes) const {
    const auto impl = c10::make_intrusive<c10::TensorImpl>(
        c10::Storage(storage_), c10::DispatchKeySet(key_), caffe2::TypeMeta::Make<std::uint8_t>());
    impl->set_storage_offset(static_cast<const std::byte*>(first) -
                             static_cast<const std::byte*>(storage_.data()));
    impl->set_sizes_contiguous({static_cast<std::int64_t>(bytes)});
    return at::Tensor(impl);
  }

  static at::Tensor on_host(const void* first, std::size_t bytes) {
    return at::from_blob(const_cast<void*>(first), {static_cast<std::int64_t>(bytes)}, at::kByte);
  }

  c10::Storage storage_;
  c10::DispatchKey key_;
  c10::Stream stream_;
};

// What keeps a tensor's memory from being its plain values, and the cure. Null if nothing does.
const char* obstacle(const at::Tensor& tensor) {
  if (tensor.is_meta()) return "on the meta device, and has no memory; create it on a real one";
  if (tensor.is_quantized()) return "quantized; use dequantize()";
  if (tensor.is_nested()) return "nested; use unbind()";
  if (tensor.layout() != at::kStrided) return "not dense; use to_dense()";
  if (tensor.is_conj()) return "a conjugate view; use resolve_conj()";
  if (tensor.is_neg()) return "a negated view; use resolve_neg()";
  if (!tensor.has_storage() || (tensor.numel() > 0 && tensor.storage().data() == nullptr)) {
    return "without memory of its own; use clone()";
  }
  // FSDP shrinks the storage of a parameter and leaves it its shape.
  if (tensor.storage().nbytes() <
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                       static_cast<std::size_t>(tensor.storage_offset()))) {
    return "larger than its storage, which was freed or shrunk";
  }
  return nullptr;
}

}  // namespace

Buffer FieldTraits<at::Tensor>::buffer(at::Tensor& tensor) {
  if (!tensor.defined()) return {nullptr, DType::float32, {0}};
  if (const char* const reason = obstacle(tensor)) {
    throw Error(ErrorKind::unsupported, c10::str("the tensor is ", reason));
  }
  const auto dtype = dtypes().find(tensor.scalar_type());
  if (dtype == dtypes().end()) {
    throw Error(ErrorKind::unsupported, c10::str("statedict has no dtype ", tensor.scalar_type()));
  }
  return detail::translating(ErrorKind::device, [&] {
    return Buffer{tensor.data_ptr(), dtype->second, tensor.sizes().vec(), tensor.strides().vec(),
                  tensor.is_cpu() ? nullptr : std::make_shared<StorageDevice>(tensor)};
  });
}

void FieldTraits<at::Tensor>::inherit(at::Tensor& aside, at::Tensor& tensor) { aside = tensor; }

void FieldTraits<at::Tensor>::resize(at::Tensor& tensor, DType dtype, const Shape& shape) {
  const bool inherits = tensor.defined();
  // `adopt` cannot mix inference tensors with others.
  const c10::InferenceMode mode(inherits ? tensor.is_inference()
                                         : c10::InferenceMode::is_enabled());
  const at::TensorOptions options = inherits ? tensor.options() : at::dtype(scalar_type(dtype));
  tensor = detail::translating(ErrorKind::device, [&] { return at::empty(shape, options); });
}

// A module and its optimizer hold the same tensor, which must stay the one that they hold.
void FieldTraits<at::Tensor>::adopt(at::Tensor& tensor, at::Tensor& aside) {
  if (!tensor.defined()) {
    tensor = std::move(aside);
    return;
  }
  if (tensor.sizes() == aside.sizes()) return;
  tensor.set_data(aside);
  if (tensor.requires_grad()) tensor.mutable_grad().reset();  // It has the old shape.
}

// Makes autograd refuse a backward pass that saved the old values, as it would after `copy_`.
void FieldTraits<at::Tensor>::touch(at::Tensor& tensor) {
  if (!tensor.defined()) return;
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (impl.version_counter().enabled()) impl.bump_version();
}

void detail::list_module(torch::nn::Module& module, FieldVisitor& field) {
  for (const auto& tensors : {module.named_parameters(false), module.named_buffers(false)}) {
    for (const auto& item : tensors) field(item.key(), at::Tensor(item.value()));
  }
  for (const auto& child : module.named_children()) {
    if (child.value()) field(child.key(), *child.value());
  }
}

}  // namespace statedict
