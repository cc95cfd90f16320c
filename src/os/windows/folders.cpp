#include "os/folders.hpp"

#include "os/windows/system.hpp"

namespace statedict::detail {

namespace fs = std::filesystem;

std::vector<std::string> list_folder(const fs::path& folder, std::error_code& error) {
  error.clear();
  std::vector<std::string> names;
  WIN32_FIND_DATAW entry{};
  const std::wstring pattern = long_path(folder / "*");
  HANDLE search = FindFirstFileW(pattern.c_str(), &entry);
  if (search == INVALID_HANDLE_VALUE) {
    if (GetLastError() != ERROR_FILE_NOT_FOUND) error = error_of(GetLastError());
    return names;
  }
  const std::unique_ptr<void, decltype(&FindClose)> closer(search, FindClose);
  do {
    std::string name = utf8_of(entry.cFileName);
    if (name != "." && name != "..") names.push_back(std::move(name));
  } while (FindNextFileW(search, &entry) != 0);
  if (GetLastError() != ERROR_NO_MORE_FILES) error = error_of(GetLastError());
  return names;
}

bool make_folders(const fs::path& folder) {
  const std::wstring name = long_path(folder);
  if (CreateDirectoryW(name.c_str(), nullptr) != 0) return true;
  if (GetLastError() != ERROR_PATH_NOT_FOUND || !folder.has_relative_path()) return false;
  const bool made_parent = make_folders(folder.parent_path());
  return CreateDirectoryW(name.c_str(), nullptr) != 0 || made_parent;
}

bool is_absent(const fs::path& path) {
  if (open_shared(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS).is_open()) return false;
  const DWORD code = GetLastError();
  return (code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND ||
          code == ERROR_INVALID_NAME) &&
         !is_link(path);
}

bool is_link(const fs::path& path) {
  WIN32_FIND_DATAW entry{};
  HANDLE search = FindFirstFileW(long_path(path).c_str(), &entry);
  if (search == INVALID_HANDLE_VALUE) return false;
  FindClose(search);
  // Other reparse points, such as OneDrive's, are the files themselves.
  return (entry.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0 &&
         IsReparseTagNameSurrogate(entry.dwReserved0) != 0;
}

bool try_rename(const fs::path& from, const fs::path& to) {
  return MoveFileExW(long_path(from).c_str(), long_path(to).c_str(),
                     MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0;
}

}  // namespace statedict::detail
