// Reads a header whose length is known only once it has been parsed, a few KiB at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/source.hpp"

namespace statedict::detail {

class WindowReader {
 public:
  explicit WindowReader(const Source& source) : source_(source) {}

  /// The bytes at `offset`, which last until the next call. The caller has bounded `count`. Throws
  /// `ErrorKind::corrupt` if the source ends first.
  std::string_view at(std::uint64_t offset, std::uint64_t count);

 private:
  const Source& source_;
  std::string window_;
  std::uint64_t start_ = 0;
};

}  // namespace statedict::detail
