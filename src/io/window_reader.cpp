#include "io/window_reader.hpp"

#include <algorithm>

#include "io/sources.hpp"
#include "tensor/shape.hpp"

namespace statedict::detail {

std::string_view WindowReader::at(std::uint64_t offset, std::uint64_t count) {
  if (offset < start_ || !fits_within(offset - start_, count, window_.size())) {
    check_range(source_, offset, count);
    // It grows while the reading goes straight on, and is small again after a jump over data.
    constexpr std::uint64_t kLeast = 4 << 10;
    constexpr std::uint64_t kMost = 256 << 10;
    const bool is_onward = offset >= start_ && offset - start_ <= window_.size();
    const std::uint64_t ahead =
        is_onward ? std::clamp<std::uint64_t>(2 * window_.size(), kLeast, kMost) : kLeast;
    window_ =
        read_string(source_, offset, std::min(std::max(count, ahead), source_.size() - offset));
    start_ = offset;
  }
  return std::string_view(window_).substr(offset - start_, count);
}

}  // namespace statedict::detail
