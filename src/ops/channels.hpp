// For kernels that treat each index of one axis, a channel, in its own way.
#pragma once

#include <algorithm>
#include <cstdint>

namespace statedict::detail {

/// Cuts the row-major elements [first, first + count) into runs of one channel each, where element
/// `i` is in channel `i / inner % channels`. Calls `visit(channel, begin, end)`, counting from
/// `first`.
template <class Visit>
void for_each_run(std::int64_t first, std::int64_t count, std::int64_t inner, std::int64_t channels,
                  const Visit& visit) {
  std::int64_t channel = first / inner % channels;
  for (std::int64_t begin = 0, end = inner - first % inner; begin < count;
       begin = end, end += inner) {
    visit(channel, begin, std::min(end, count));
    if (++channel == channels) channel = 0;
  }
}

}  // namespace statedict::detail
