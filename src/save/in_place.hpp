// A save onto its own source replaces the only copy.
#pragma once

#include <string>

#include "io/store.hpp"
#include "statedict/save.hpp"

namespace statedict::detail {

/// Throws if writing `plain` as `file` in `out` would replace its source, and lose what it was not
/// asked to drop. `is_folder` says that the config is written too, and `drops` that the format
/// leaves something out.
void expect_source_survives(const Checkpoint& plain, const Folder& out, const std::string& file,
                            bool is_folder, bool drops);

/// Throws if a delta would replace its own base.
void expect_base_survives(const Checkpoint& base, const Folder& out, const std::string& file);

/// For `SideFiles::in_place`. Empty unless `out` is the folder of the source.
std::string conversion_in_place(const Checkpoint& plain, const Folder& out,
                                const SaveOptions& options);

}  // namespace statedict::detail
