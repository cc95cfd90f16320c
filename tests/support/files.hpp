// Files for tests: those that tests/fixtures/ made, and temporary ones.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

namespace statedict::test {

/// "NAME/file.pt" is what tests/fixtures/NAME.py wrote as "file.pt".
std::filesystem::path fixture(std::string_view name);

std::vector<std::byte> read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::span<const std::byte> bytes);
void write_file(const std::filesystem::path& path, std::string_view text);

/// The number after `key` in one of the kernel's files.
std::int64_t kernel_figure(const char* file, std::string_view key);

/// What this process has asked files for.
inline std::int64_t bytes_read_so_far() { return kernel_figure("/proc/self/io", "rchar:"); }

/// A new folder, removed with everything in it.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace statedict::test
