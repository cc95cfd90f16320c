// Lists the files in a tar archive: ustar, with the PAX and GNU extensions for names and sizes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/source.hpp"

namespace statedict::detail {

struct TarMember {
  std::string name;
  SourcePtr source;
  bool is_link = false;  ///< Another member has the same bytes.
};

struct TarListing {
  std::vector<TarMember> files;  ///< In the archive's order.
  /// Sparse files, and links that lead to no file within the archive.
  std::vector<std::string> unreadable;
};

/// Whether a file that starts with `head` is a tar archive.
bool is_tar(std::string_view head);

/// Hard and symbolic links are followed within the archive. Throws `ErrorKind::corrupt`.
TarListing list_tar(const SourcePtr& archive);

}  // namespace statedict::detail
