// Tensors in host memory: `Tensor` owns its values, `TensorView` shares someone else's.
// They hold and convert values, and do no arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <vector>

#include "statedict/dtype.hpp"

namespace statedict {

/// Extents, outermost first. A scalar has none. Strides use this type too, counted in elements.
using Shape = std::vector<std::int64_t>;

class Tensor;

namespace detail {
struct Internal;
struct Slab;

/// Frees what `allocate` returned.
struct STATEDICT_API Deallocate {
  std::size_t bytes = 0;
  Slab* slab = nullptr;  ///< What it was cut from, if anything.
  void operator()(std::byte* memory) const noexcept;
};
using Memory = std::unique_ptr<std::byte, Deallocate>;

/// Throws `ErrorKind::mismatch` unless the two are equal.
STATEDICT_API void expect_dtype(DType held, DType wanted);
}  // namespace detail

/// A read-only, possibly strided tensor that keeps its backing alive. Copies share the values.
/// Any thread may read it.
class STATEDICT_API TensorView {
 public:
  /// A float32 view of shape [0].
  TensorView() = default;
  /// Views `data`, which must be aligned for `dtype`. No `strides` means row-major.
  /// Throws `ErrorKind::invalid_argument` for negative extents or strides.
  TensorView(std::shared_ptr<const void> data, DType dtype, Shape shape, Shape strides = {});
  /// Takes the tensor over; pass it with `std::move` to avoid a copy.
  explicit TensorView(Tensor tensor);

  /// The type of its elements.
  [[nodiscard]] DType dtype() const noexcept { return dtype_; }
  /// Empty for a scalar.
  [[nodiscard]] const Shape& shape() const noexcept { return shape_; }
  /// In elements.
  [[nodiscard]] const Shape& strides() const noexcept { return strides_; }
  /// How many elements it has.
  [[nodiscard]] std::int64_t numel() const noexcept;
  /// Whether it has no elements.
  [[nodiscard]] bool empty() const noexcept { return numel() == 0; }
  /// Whether its elements follow each other in row-major order.
  [[nodiscard]] bool is_contiguous() const noexcept;
  /// The first element. Valid while any copy of the view lives.
  [[nodiscard]] const void* data() const noexcept { return data_.get(); }

  /// The values in place. Throws `ErrorKind::mismatch` unless they are contiguous and of type `T`.
  template <Element T>
  [[nodiscard]] std::span<const T> values() const& {
    detail::expect_dtype(dtype_, detail::dtype_of<T>);
    return {static_cast<const T*>(contiguous_data()), static_cast<std::size_t>(numel())};
  }
  template <Element T>
  void values() const&& = delete;

  /// A row-major copy, converted as `Tensor::to` does.
  [[nodiscard]] Tensor to(DType dtype) const;
  /// The values in row-major order, converted as `Tensor::to` does.
  template <Element T>
  [[nodiscard]] std::vector<T> to_vector() const {
    if constexpr (std::is_same_v<T, bool>) {
      std::vector<std::uint8_t> bytes(static_cast<std::size_t>(numel()));
      copy_to(bytes.data(), DType::bool_);
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> result(static_cast<std::size_t>(numel()));
      copy_to(result.data(), detail::dtype_of<T>);
      return result;
    }
  }

 private:
  [[nodiscard]] const void* contiguous_data() const;
  void copy_to(void* out, DType dtype) const;

  std::shared_ptr<const void> data_;
  DType dtype_ = DType::float32;
  Shape shape_{0};
  Shape strides_{1};
};

/// Contiguous row-major values that copy deeply, with the thread safety of a `std::vector`.
class STATEDICT_API Tensor {
 public:
  /// An empty tensor: float32 of shape [0]. A load gives it the file's dtype and shape.
  Tensor() noexcept = default;
  /// Zeros. Throws `ErrorKind::invalid_argument` for a negative or overflowing shape.
  Tensor(DType dtype, Shape shape);
  /// Copies the values.
  Tensor(const Tensor& other);
  /// Copies the values.
  Tensor& operator=(const Tensor& other);
  /// Leaves `other` empty.
  Tensor(Tensor&& other) noexcept;
  /// Leaves `other` empty.
  Tensor& operator=(Tensor&& other) noexcept;
  ~Tensor() = default;

  /// The type of its elements.
  [[nodiscard]] DType dtype() const noexcept { return dtype_; }
  /// Empty for a scalar.
  [[nodiscard]] const Shape& shape() const noexcept;
  /// How many elements it has.
  [[nodiscard]] std::int64_t numel() const noexcept { return numel_; }
  /// Whether it has no elements.
  [[nodiscard]] bool empty() const noexcept { return numel_ == 0; }
  /// The first element, or null if it is empty.
  [[nodiscard]] void* data() noexcept { return memory_.get(); }
  /// The same, read-only.
  [[nodiscard]] const void* data() const noexcept { return memory_.get(); }
  /// The size of all its elements.
  [[nodiscard]] std::size_t nbytes() const noexcept;

  /// The values in place. Throws `ErrorKind::mismatch` unless they are of type `T`.
  template <Element T>
  [[nodiscard]] std::span<T> values() & {
    detail::expect_dtype(dtype_, detail::dtype_of<T>);
    return {static_cast<T*>(data()), static_cast<std::size_t>(numel_)};
  }
  /// The same, read-only.
  template <Element T>
  [[nodiscard]] std::span<const T> values() const& {
    detail::expect_dtype(dtype_, detail::dtype_of<T>);
    return {static_cast<const T*>(data()), static_cast<std::size_t>(numel_)};
  }
  template <Element T>
  void values() const&& = delete;

  /// A copy in another dtype. Floats round as in PyTorch. Throws `ErrorKind::range` if a value does
  /// not fit an integer type exactly, and `ErrorKind::mismatch` for complex to real.
  [[nodiscard]] Tensor to(DType dtype) const { return borrow().to(dtype); }
  /// The values, converted as `to` does.
  template <Element T>
  [[nodiscard]] std::vector<T> to_vector() const {
    return borrow().to_vector<T>();
  }

 private:
  friend struct detail::Internal;
  [[nodiscard]] TensorView borrow() const;

  detail::Memory memory_;
  DType dtype_ = DType::float32;
  Shape shape_;  // Left unset while empty, so that construction and moves never allocate.
  std::int64_t numel_ = 0;
};

/// Prints dtype, shape and values, eliding the middle of long axes as PyTorch does.
STATEDICT_API std::ostream& operator<<(std::ostream& out, const TensorView& tensor);
/// The same for a `Tensor`.
STATEDICT_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace statedict
