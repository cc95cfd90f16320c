// Makes fields of Eigen's matrices, arrays, maps, blocks and tensors. They load by logical index,
// whatever their storage order: `m(i, j)` is PyTorch's `m[i, j]`. A vector type has rank 1.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <string>
#include <type_traits>

#include "statedict/statedict.hpp"

namespace statedict {

template <>
struct DTypeOf<Eigen::half> : detail::DTypeConstant<DType::float16> {};
template <>
struct DTypeOf<Eigen::bfloat16> : detail::DTypeConstant<DType::bfloat16> {};

namespace detail {

template <class T>
concept EigenDense = std::is_base_of_v<Eigen::DenseBase<T>, T> || requires {
  requires std::is_base_of_v<Eigen::DenseBase<typename T::PlainObject>, T>;
};

template <class T>
concept EigenStored = EigenDense<T> &&(int{T::Flags} & Eigen::DirectAccessBit) != 0;

// Told by its members, so that users who don't need Eigen's tensor module don't compile it.
template <class T>
concept EigenTensor = requires(T& tensor) {
  T::NumIndices;
  T::Layout;
  tensor.dimension(0);
  { *tensor.data() } -> std::convertible_to<typename T::Scalar>;
};

template <class T>
inline constexpr bool has_const_data =
    std::is_const_v<std::remove_pointer_t<decltype(std::declval<T&>().data())>>;

template <class T>
Buffer eigen_buffer(T& values) {
  using Scalar = std::remove_const_t<typename T::Scalar>;
  return {const_cast<Scalar*>(values.data()), dtype_of<Scalar>};
}

}  // namespace detail

template <detail::EigenStored T>
struct FieldTraits<T> {
  static constexpr bool is_view = !std::is_base_of_v<typename T::PlainObject, T>;
  static constexpr bool read_only = detail::has_const_data<T>;

  static Buffer buffer(T& matrix) {
    Buffer result = detail::eigen_buffer(matrix);
    if constexpr (T::IsVectorAtCompileTime) {
      result.shape = {matrix.size()};
      result.strides = {matrix.innerStride()};
    } else {
      result.shape = {matrix.rows(), matrix.cols()};
      result.strides = {matrix.rowStride(), matrix.colStride()};
    }
    return result;
  }

  static void resize(T& matrix, DType, const Shape& shape) requires(!is_view) {
    const bool row = T::IsVectorAtCompileTime && T::RowsAtCompileTime == 1;
    const Eigen::Index rows = row ? 1 : shape[0];
    const Eigen::Index columns = row ? shape[0] : T::IsVectorAtCompileTime ? 1 : shape[1];
    if ((T::MaxRowsAtCompileTime != Eigen::Dynamic && rows > T::MaxRowsAtCompileTime) ||
        (T::MaxColsAtCompileTime != Eigen::Dynamic && columns > T::MaxColsAtCompileTime)) {
      throw Error(ErrorKind::mismatch, std::to_string(rows) + " by " + std::to_string(columns) +
                                           " is more than the matrix type can hold");
    }
    matrix.resize(rows, columns);
    detail::advise_huge_pages(matrix.data(), matrix.size() * sizeof(typename T::Scalar));
  }
};

template <detail::EigenTensor T>
struct FieldTraits<T> {
  // Of the types with data, only `TensorMap` has no default constructor.
  static constexpr bool is_view = !std::is_default_constructible_v<T>;
  static constexpr bool read_only = detail::has_const_data<T>;
  static constexpr int rank = T::NumIndices;

  static Buffer buffer(T& tensor) {
    Buffer result = detail::eigen_buffer(tensor);
    result.shape.resize(rank);
    result.strides.resize(rank);
    std::int64_t stride = 1;
    for (int i = 0; i < rank; ++i) {
      const int axis = int{T::Layout} == int{Eigen::RowMajor} ? rank - 1 - i : i;
      result.shape[axis] = tensor.dimension(axis);
      result.strides[axis] = stride;
      stride *= result.shape[axis];
    }
    return result;
  }

  static void resize(T& tensor, DType, const Shape& shape) requires requires {
    tensor.resize(tensor.dimensions());
  }
  {
    auto dimensions = tensor.dimensions();
    for (int axis = 0; axis < rank; ++axis) dimensions[axis] = shape[axis];
    tensor.resize(dimensions);
    detail::advise_huge_pages(tensor.data(), tensor.size() * sizeof(typename T::Scalar));
  }
};

}  // namespace statedict
