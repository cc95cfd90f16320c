#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "os/file.hpp"

namespace statedict::detail {

/// `fsync`, which on macOS would leave the bytes in the drive's own cache.
inline int flush_to_disk(const File& file) {
#ifdef F_FULLFSYNC
  const int result = fcntl(file.descriptor(), F_FULLFSYNC);
  if (result == 0 || (errno != ENOTSUP && errno != EINVAL && errno != ENOTTY)) return result;
#endif
  return fsync(file.descriptor());
}

}  // namespace statedict::detail
