#include "support/files.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <random>
#include <stdexcept>

namespace statedict::test {

namespace fs = std::filesystem;

fs::path fixture(std::string_view name) {
#ifdef STATEDICT_FIXTURES
  return fs::path(STATEDICT_FIXTURES) / name;
#else
  [&] { GTEST_SKIP() << "PyTorch is needed to write " << name; }();
  // GoogleTest takes this exception to mean that the test has ended and its result is reported.
  throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, ""});
#endif
}

std::vector<std::byte> read_file(const fs::path& path) {
  std::vector<std::byte> bytes(fs::file_size(path));
  std::ifstream in(path, std::ios::binary);
  in.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(bytes.size()));
  if (!in) throw std::runtime_error("cannot read " + path.string());
  return bytes;
}

void write_file(const fs::path& path, std::span<const std::byte> bytes) {
  write_file(path, std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

void write_file(const fs::path& path, std::string_view text) {
  std::ofstream out(path, std::ios::binary);
  if (!(out << text).flush()) throw std::runtime_error("cannot write " + path.string());
}

std::int64_t kernel_figure(const char* file, std::string_view key) {
  std::ifstream in(file);
  std::int64_t number = -1;
  for (std::string word; in >> word;) {
    if (word == key) in >> number;
  }
  return number;
}

TempFolder::TempFolder() {
  do {
    path_ =
        fs::temp_directory_path() / ("statedict-test-" + std::to_string(std::random_device()()));
  } while (!fs::create_directory(path_));
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace statedict::test
