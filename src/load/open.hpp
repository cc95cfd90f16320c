// What opening has in common, wherever the files lie.
#pragma once

#include <functional>

#include "formats/detect.hpp"
#include "io/store.hpp"
#include "statedict/open.hpp"

namespace statedict::detail {

/// Makes a checkpoint of what `read` gives. `name` is already printable, and starts each error.
Checkpoint open_with(std::string name, const OpenOptions& options,
                     const std::function<const Value*(OpenContext&)>& read);

/// Nullopt for an empty path. It takes the checksums and limits of `options`.
std::optional<Checkpoint> open_if_given(const CheckpointSource& source, const OpenOptions& options);

/// With the default options.
Checkpoint open_in_folder(const Folder& folder, const std::string& name);

/// One file that lies in no store.
Checkpoint open_source(const SourcePtr& source, const OpenOptions& options);

}  // namespace statedict::detail
