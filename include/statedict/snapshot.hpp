// Copies of a model whose weights keep changing: frozen or averaged.
#pragma once

#include <utility>

#include "statedict/detail/operand.hpp"
#include "statedict/load.hpp"
#include "statedict/save.hpp"

namespace statedict {

namespace detail {
STATEDICT_API Checkpoint snapshot(const Field& model);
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

/// Sets `target = tau * source + (1 - tau) * target` for each floating-point field, where `tau` is
/// in [0, 1]. A field narrower than float32 is rounded up or down so that small steps add up.
/// Integers, booleans, strings and empty fields are copied. `source` is a model, a `Checkpoint` or
/// a path. Matching, errors and threads are those of `load`.
template <class Target = Dict, class Source = Dict>
LoadReport soft_update(Target&& target, const Source& source, double tau,
                       const LoadOptions& options = {}) {
  return detail::soft_update(detail::refer_to(std::forward<Target>(target)),
                             detail::operand(source, options.verify_checksums), tau, options);
}

}  // namespace statedict
