// A file as a source. It is read with pread, so that truncation is an error rather than SIGBUS.
#pragma once

#include <filesystem>

#include "base/source.hpp"
#include "os/file.hpp"

namespace statedict::detail {

/// Opens a regular file, or throws `ErrorKind::io`. Sources hold at most a quarter of the process's
/// descriptors. Further ones open their file for each read, and read a mapping of it once a save
/// has taken its name away. `id`, if given, is told which file it is.
SourcePtr file_source(const std::filesystem::path& path, FileId* id = nullptr);

}  // namespace statedict::detail
