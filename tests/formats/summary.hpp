// Compares checkpoints with the .expected files of the fixtures.
#pragma once

#include <fmt/core.h>

#include <sstream>

#include "base/crc32.hpp"
#include "base/text.hpp"
#include "io/bytes.hpp"
#include "statedict/open.hpp"
#include "support/files.hpp"

namespace statedict::test {

inline std::string text_of(const std::filesystem::path& path) {
  return std::string(detail::as_text(read_file(path)));
}

inline Checkpoint open_text(std::string_view text, const OpenOptions& options = {}) {
  const auto bytes = std::as_bytes(std::span(text));
  return open(std::vector(bytes.begin(), bytes.end()), options);
}

// Reads every tensor, and gives the lines of an .expected file.
inline std::string summary(const Checkpoint& file) {
  std::string lines;
  for (const Entry& entry : file.entries()) {
    const Tensor tensor = entry.read();
    lines += fmt::format(
        "{} {} {} {:08x}\n", entry.name(), to_string(entry.dtype()),
        detail::shape_text(entry.shape()),
        detail::crc32_of({static_cast<const std::byte*>(tensor.data()), tensor.nbytes()}));
  }
  return lines;
}

inline std::string printed(const Checkpoint& value) {
  return (std::ostringstream() << value).str();
}

}  // namespace statedict::test
