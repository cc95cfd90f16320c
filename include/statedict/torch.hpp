// Makes fields of LibTorch's tensors and modules. Link `statedict::torch`.
//
//   sd::load(net, "net.pt");
//   sd::save("net.safetensors", net);
#pragma once

#include <ATen/core/Tensor.h>

#include <concepts>

#include "statedict/statedict.hpp"

// Their headers are slow to compile, and whoever has one of these has included them.
namespace torch::nn {
class Module;
template <class Contained>
class ModuleHolder;
}  // namespace torch::nn

namespace statedict {
namespace detail {

/// A class derived from `Base`, unless it lists fields of its own.
template <class T, class Base>
concept TorchClass = std::derived_from<T, Base> && !ModelByMember<T>;

template <class T>
concept TorchHolder = std::derived_from<T, torch::nn::ModuleHolder<typename T::ContainedType>>;

template <TorchHolder T>
struct OwnerType<T> {
  using type = typename T::ContainedType;
};

STATEDICT_API void list_module(torch::nn::Module& module, FieldVisitor& field);

}  // namespace detail

/// A dense tensor on any device. It is written in place and without grad, and keeps its dtype and
/// strides. One with no elements takes the file's shape; an undefined one its dtype too, on the
/// CPU. Sparse, quantized and meta tensors throw `ErrorKind::unsupported`.
template <>
struct STATEDICT_API FieldTraits<at::Tensor> {
  static constexpr bool is_view = true;
  static constexpr bool dynamic = true;
  static Buffer buffer(at::Tensor& tensor);
  static void resize(at::Tensor& tensor, DType dtype, const Shape& shape);
  static void inherit(at::Tensor& aside, at::Tensor& tensor);
  static void adopt(at::Tensor& tensor, at::Tensor& aside);
  static void touch(at::Tensor& tensor);
};

/// A module's registered parameters, buffers and children, under the names of Python's
/// `state_dict()`. Undefined tensors are left out, as `None` is there.
template <detail::TorchClass<torch::nn::Module> T>
struct FieldTraits<T> {
  static void statedict_fields(T& module, FieldVisitor& field) {
    detail::list_module(module, field);
  }
};

/// A holder, such as `torch::nn::Linear`, stands for its module. An empty one has no fields.
template <detail::TorchHolder T>
struct FieldTraits<T> {
  static constexpr bool is_view = true;
  static constexpr detail::FieldKind kind = detail::FieldKind::optional;
  static void statedict_fields(T& holder, FieldVisitor& field) {
    if (!holder.is_empty()) field({}, *holder);
  }
};

}  // namespace statedict
