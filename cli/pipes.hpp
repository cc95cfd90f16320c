// "-" and pipes, in place of a file.
#pragma once

#include <string>

#include "statedict/save.hpp"

namespace statedict::cli {

/// Whether the path is "-", a named pipe, or a descriptor's name for a pipe.
bool is_pipe(const std::string& path);

/// Reads it to its end, into memory or a temporary file.
Checkpoint open_pipe(const std::string& path, const OpenOptions& options);

SaveReport save_to_pipe(const std::string& path, const Checkpoint& checkpoint,
                        const SaveOptions& options);

}  // namespace statedict::cli
