// Copies of a model whose weights keep changing: frozen, saved in the background, or averaged.
#pragma once

#include <filesystem>
#include <future>
#include <utility>

#include "statedict/load.hpp"
#include "statedict/save.hpp"

namespace statedict {

namespace detail {
STATEDICT_API Checkpoint snapshot(const Field& model);
STATEDICT_API std::future<SaveReport> save_async(const std::filesystem::path& path,
                                                 const Field& model, const SaveOptions& options);
STATEDICT_API LoadReport soft_update(const Field& target, const Field& source, double tau,
                                     const LoadOptions& options);
}  // namespace detail

/// A deep copy in host memory of whatever `save` takes, from any device. It refers to neither the
/// model nor a file, and tied tensors stay tied. Throws `Error`. No other thread may change the
/// model meanwhile.
template <class Model = Dict>
[[nodiscard]] Checkpoint snapshot(const Model& model) {
  return detail::snapshot(detail::hold(model));
}

/// Takes a snapshot, and saves it on another thread, where the callbacks of `options` run too. The
/// model may change as soon as this returns. Every `Error` comes through the future, whose
/// destructor waits for the save.
template <class Model = Dict>
[[nodiscard]] std::future<SaveReport> save_async(const std::filesystem::path& path,
                                                 const Model& model,
                                                 const SaveOptions& options = {}) {
  return detail::save_async(path, detail::hold(model), options);
}

/// Sets `target = tau * source + (1 - tau) * target` for each floating-point field, where `tau` is
/// in [0, 1]. Integers, booleans, strings and empty fields are copied. `source` is a model or a
/// `Checkpoint`. Matching, errors and threads are those of `load`.
template <class Target = Dict, class Source = Dict>
LoadReport soft_update(Target&& target, const Source& source, double tau,
                       const LoadOptions& options = {}) {
  return detail::soft_update(detail::refer_to(std::forward<Target>(target)), detail::hold(source),
                             tau, options);
}

}  // namespace statedict
