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
};

/// Whether a file that starts with `head` is a tar archive.
bool is_tar(std::string_view head);

/// The regular files, in the archive's order. Throws `ErrorKind::corrupt`.
std::vector<TarMember> list_tar(const SourcePtr& archive);

}  // namespace statedict::detail
