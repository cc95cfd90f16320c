// Saves in the background. It is not part of statedict.hpp, because `<future>` is slow to compile.
#pragma once

#include <filesystem>
#include <future>

#include "statedict/store.hpp"

namespace statedict {

namespace detail {
STATEDICT_API std::future<SaveReport> save_async(const std::filesystem::path& path,
                                                 const Field& model, const SaveOptions& options);
STATEDICT_API std::future<SaveReport> save_async(const StorePath& place, const Field& model,
                                                 const SaveOptions& options);
}  // namespace detail

/// Takes a snapshot, and saves it on another thread, where the callbacks of `options` run too. The
/// model may change as soon as this returns. A later save to the same path waits for this one.
/// Every `Error` of the save comes through the future, whose destructor waits for the save. If
/// nobody gets the error from it, the program prints the error when it ends, and exits with
/// status 1.
template <class Model = Dict>
[[nodiscard]] std::future<SaveReport> save_async(const std::filesystem::path& path,
                                                 const Model& model,
                                                 const SaveOptions& options = {}) {
  return detail::save_async(path, detail::hold(model), options);
}

/// The same in a store.
template <class Model = Dict>
[[nodiscard]] std::future<SaveReport> save_async(const StorePath& place, const Model& model,
                                                 const SaveOptions& options = {}) {
  return detail::save_async(place, detail::hold(model), options);
}

}  // namespace statedict
