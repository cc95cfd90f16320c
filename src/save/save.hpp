// A save for the features that are built on one.
#pragma once

#include "io/destination.hpp"
#include "save/prepare.hpp"

namespace statedict::detail {

/// For a `model` that is a copy, and has lost the types by which `options` may select.
SaveReport save(const std::filesystem::path& path, const Field& model, const SaveOptions& options,
                const std::vector<Owners>& owners);

/// The same in any store. Errors leave naming the file to the caller.
SaveReport save_in(Output& output, const std::string& name, const Field& model,
                   const SaveOptions& options, const std::vector<Owners>& owners = {});

}  // namespace statedict::detail
