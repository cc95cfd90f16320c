// Saves in the background. It is not part of statedict.hpp, because <future> is slow to compile.
#pragma once

#include <filesystem>
#include <future>

#include "statedict/save.hpp"

namespace statedict {

namespace detail {
STATEDICT_API std::future<SaveReport> save_async(const std::filesystem::path& path,
                                                 const Field& model, const SaveOptions& options);
}  // namespace detail

/// Takes a snapshot, and saves it on another thread, where the callbacks of `options` run too. The
/// model may change as soon as this returns. Every `Error` comes through the future, whose
/// destructor waits for the save.
template <class Model = Dict>
[[nodiscard]] std::future<SaveReport> save_async(const std::filesystem::path& path,
                                                 const Model& model,
                                                 const SaveOptions& options = {}) {
  return detail::save_async(path, detail::hold(model), options);
}

}  // namespace statedict
