// Makes fields of LibTorch's tensors, modules, optimizers, schedulers and random generators, each
// in the layout that Python gives it. Link `statedict::torch`.
//
//   sd::load(net, "net.pt");
//   sd::save("run.pt", {{"model", net}, {"optimizer", optimizer}, {"step", step}});
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <concepts>
#include <functional>
#include <type_traits>

#include "statedict/statedict.hpp"

// Their headers are slow to compile, and whoever has one of these has included them.
namespace torch::nn {
class Module;
template <class Contained>
class ModuleHolder;
}  // namespace torch::nn
namespace torch::optim {
class LRScheduler;
class Optimizer;
}  // namespace torch::optim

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

template <class Optimizer>
struct NamedOptimizer {
  Optimizer* optimizer;
  const torch::nn::Module* module;
};

// `names` may be null.
STATEDICT_API Checkpoint describe_optimizer(const torch::optim::Optimizer& optimizer,
                                            const torch::nn::Module* names);
STATEDICT_API std::function<void()> stage_optimizer(torch::optim::Optimizer& optimizer,
                                                    const torch::nn::Module* names,
                                                    const Checkpoint& source,
                                                    const LoadOptions& options);
STATEDICT_API Checkpoint describe_scheduler(const torch::optim::LRScheduler& scheduler);
STATEDICT_API std::function<void()> stage_scheduler(torch::optim::LRScheduler& scheduler,
                                                    const Checkpoint& source);

}  // namespace detail

/// A dense tensor on any device. It is written in place and without grad, and keeps its dtype and
/// strides. One with no elements takes the file's shape; an undefined one its dtype too, on the
/// CPU. Sparse, quantized and meta tensors throw `ErrorKind::unsupported`.
template <>
struct STATEDICT_API FieldTraits<at::Tensor> {
  static constexpr bool is_view = true;
  static constexpr bool dynamic = true;
  static constexpr bool is_pytorch = true;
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

/// SGD, Adam, AdamW, RMSprop or Adagrad, as Python's `state_dict()`. A load replaces all state and
/// options, or throws and changes nothing. Parameters pair by position.
template <detail::TorchClass<torch::optim::Optimizer> T>
struct FieldTraits<T> {
  static Checkpoint describe(T& optimizer) {
    return detail::describe_optimizer(optimizer, nullptr);
  }
  static auto stage(T& optimizer, const Checkpoint& source, const LoadOptions& options) {
    return detail::stage_optimizer(optimizer, nullptr, source, options);
  }
};

/// The optimizer as a field whose parameters have the names that `module` gives them: a save writes
/// `param_names`, and a load pairs by them if the file has them. `module` may be a holder or a
/// pointer. The result refers to both arguments.
template <std::derived_from<torch::optim::Optimizer> Optimizer, class Module>
[[nodiscard]] auto with_names(Optimizer& optimizer, const Module& module) {
  if constexpr (std::derived_from<Module, torch::nn::Module>) {
    return detail::NamedOptimizer<Optimizer>{&optimizer, &module};
  } else {
    return with_names(optimizer, *module);
  }
}

template <class Optimizer>
struct FieldTraits<detail::NamedOptimizer<Optimizer>> {
  using Named = detail::NamedOptimizer<Optimizer>;
  static constexpr bool is_view = !std::is_const_v<Optimizer>;
  static Checkpoint describe(Named& named) {
    return detail::describe_optimizer(*named.optimizer, named.module);
  }
  static auto stage(Named& named, const Checkpoint& source, const LoadOptions& options) {
    auto& optimizer = const_cast<std::remove_const_t<Optimizer>&>(*named.optimizer);
    return detail::stage_optimizer(optimizer, named.module, source, options);
  }
};

/// A scheduler's position, as Python's `last_epoch` and `_last_lr`. Its settings stay as they were
/// constructed.
template <detail::TorchClass<torch::optim::LRScheduler> T>
struct FieldTraits<T> {
  static Checkpoint describe(T& scheduler) { return detail::describe_scheduler(scheduler); }
  static auto stage(T& scheduler, const Checkpoint& source, const LoadOptions&) {
    return detail::stage_scheduler(scheduler, source);
  }
};

/// A random generator's state, as `torch.get_rng_state()` gives it. Dropout draws from
/// `at::globalContext().defaultGenerator(device)`.
template <>
struct STATEDICT_API FieldTraits<at::Generator> {
  static constexpr bool is_view = true;
  static Checkpoint describe(at::Generator& generator);
  static std::function<void()> stage(at::Generator& generator, const Checkpoint& source,
                                     const LoadOptions& options);
};

}  // namespace statedict
