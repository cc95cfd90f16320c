// What opening has in common, wherever the files lie.
#pragma once

#include <functional>

#include "formats/detect.hpp"
#include "statedict/open.hpp"

namespace statedict::detail {

/// Makes a checkpoint of what `read` gives. `name` is already printable, and starts each error.
Checkpoint open_with(std::string name, const OpenOptions& options,
                     const std::function<const Value*(OpenContext&)>& read);

/// One file that lies in no store.
Checkpoint open_source(const SourcePtr& source, const OpenOptions& options);

/// Visits the model's folder for a checkpoint that was opened as `name`. A file under any other
/// name than Hugging Face's has none, since the files beside it may not be the model's.
void visit_home(const std::shared_ptr<StoreView>& store, const std::string& name,
                const std::function<void(const Folder&)>& visit);

}  // namespace statedict::detail
