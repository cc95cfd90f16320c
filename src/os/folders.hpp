// The names in folders. `std::filesystem` would fail on long paths in Windows.
#pragma once

#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

namespace statedict::detail {

/// In no order, and without "." and "..".
std::vector<std::string> list_folder(const std::filesystem::path& folder, std::error_code& error);

/// Makes the folder and those above it, if it can. False if it made none.
bool make_folders(const std::filesystem::path& folder);

/// Whether the system says that nothing has the name, not even a broken link. It may refuse to say.
bool is_absent(const std::filesystem::path& path);

bool is_link(const std::filesystem::path& path);

/// Replaces `to`, if the file system can rename.
bool try_rename(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace statedict::detail
