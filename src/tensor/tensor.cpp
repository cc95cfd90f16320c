#include "statedict/tensor.hpp"

#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "base/slabs.hpp"
#include "base/text.hpp"
#include "tensor/internal.hpp"

namespace statedict {
namespace detail {
namespace {

std::int64_t validated_numel(const Shape& shape) {
  const std::optional<std::int64_t> count = checked_numel(shape);
  if (!count) validated_strides(shape, {});
  return count.value_or(0);
}

}  // namespace

void expect_dtype(DType held, DType wanted) {
  if (held == wanted) return;
  fail(ErrorKind::mismatch, "the tensor holds {}, not {}; to() and to_vector() convert",
       to_string(held), to_string(wanted));
}

Tensor Internal::uninitialized(DType dtype, Shape shape, Slabs* slabs) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.numel_ = validated_numel(shape);
  tensor.shape_ = std::move(shape);
  tensor.memory_ = slabs != nullptr ? slabs->allocate(tensor.nbytes()) : allocate(tensor.nbytes());
  return tensor;
}

}  // namespace detail

TensorView::TensorView(std::shared_ptr<const void> data, DType dtype, Shape shape, Shape strides)
    : data_(std::move(data)),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(detail::validated_strides(shape_, strides)) {
  if (!data_ && !empty()) {
    detail::fail(ErrorKind::invalid_argument, "a view of shape {} has no data",
                 detail::shape_text(shape_));
  }
}

TensorView::TensorView(Tensor tensor) {
  const auto owner = std::make_shared<const Tensor>(std::move(tensor));
  *this = TensorView({owner, owner->data()}, owner->dtype(), owner->shape());
}

// A view that was moved from has neither data nor a shape, and must not pass for a scalar.
std::int64_t TensorView::numel() const noexcept { return data_ ? detail::numel(shape_) : 0; }

bool TensorView::is_contiguous() const noexcept { return detail::is_row_major(shape_, strides_); }

const void* TensorView::contiguous_data() const {
  if (!is_contiguous()) {
    detail::fail(ErrorKind::mismatch, "the view has strides {}; to() and to_vector() copy it",
                 detail::shape_text(strides_));
  }
  return data();
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), numel_(detail::validated_numel(shape_)) {
  memory_ = detail::allocate_zeroed(nbytes());
}

Tensor::Tensor(const Tensor& other)
    : Tensor(detail::Internal::uninitialized(other.dtype_, other.shape())) {
  if (!empty()) std::memcpy(data(), other.data(), nbytes());
}

Tensor& Tensor::operator=(const Tensor& other) {
  if (this != &other) *this = Tensor(other);
  return *this;
}

Tensor::Tensor(Tensor&& other) noexcept { *this = std::move(other); }

Tensor& Tensor::operator=(Tensor&& other) noexcept {
  if (this == &other) return *this;
  memory_ = std::move(other.memory_);
  dtype_ = other.dtype_;
  shape_ = std::exchange(other.shape_, {});
  numel_ = std::exchange(other.numel_, 0);
  return *this;
}

const Shape& Tensor::shape() const noexcept {
  static const Shape no_elements{0};
  return empty() && shape_.empty() ? no_elements : shape_;
}

std::size_t Tensor::nbytes() const noexcept {
  return static_cast<std::size_t>(numel_) * element_size(dtype_);
}

TensorView Tensor::borrow() const { return {detail::borrowed(data()), dtype_, shape()}; }

}  // namespace statedict
