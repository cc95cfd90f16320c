// A file as a source. It is read with pread, so that truncation is an error rather than SIGBUS.
#pragma once

#include <filesystem>

#include "base/source.hpp"

namespace statedict::detail {

/// Opens a regular file, or throws `ErrorKind::io`. Sources hold at most a quarter of the process's
/// descriptors; further ones open their file for each read, and check that it is still the same.
SourcePtr file_source(const std::filesystem::path& path);

}  // namespace statedict::detail
