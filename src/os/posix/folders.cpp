#include "os/folders.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <cstdio>

namespace statedict::detail {

namespace fs = std::filesystem;

std::vector<std::string> list_folder(const fs::path& folder, std::error_code& error) {
  std::vector<std::string> names;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  return names;
}

bool make_folders(const fs::path& folder) {
  std::error_code ignored;
  return fs::create_directories(folder, ignored);
}

bool is_absent(const fs::path& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) != 0 && (errno == ENOENT || errno == ENOTDIR);
}

bool is_link(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored);
}

bool try_rename(const fs::path& from, const fs::path& to) {
  return std::rename(from.c_str(), to.c_str()) == 0;
}

}  // namespace statedict::detail
