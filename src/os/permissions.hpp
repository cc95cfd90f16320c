// Who may use a file, and how that carries over to the file that replaces it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "os/file.hpp"

namespace statedict::detail {

struct Permissions {
  std::uint32_t owner;
  std::uint32_t group;
  std::uint32_t mode;
  std::string acl;  ///< As the system stores it. Empty if the mode says all.
};

/// Follows links. Nullopt unless a regular file is there.
std::optional<Permissions> permissions_of(const std::filesystem::path& path);

/// Gives a new file as much of `old` as this process may, and gives nobody access who had none.
/// Returns a sentence on what could not be kept, or nothing.
std::string inherit_permissions(const File& file, const Permissions& old);

}  // namespace statedict::detail
