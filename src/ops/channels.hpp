// For kernels that treat each index of one axis, a channel, in its own way.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tensor/derived.hpp"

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

/// Passes through all of an input in little memory, and calls `visit(first, values)` for each step.
template <class T, class Visit>
void for_each_step(KernelInputs& in, std::size_t input, const Visit& visit) {
  constexpr std::int64_t kStep = 1 << 15;
  auto* const values = static_cast<T*>(in.borrow(kStep * sizeof(T)));
  for (std::int64_t first = 0, total = in[input].numel(); first < total; first += kStep) {
    const std::int64_t count = std::min(kStep, total - first);
    in.read_into(input, first, count, dtype_of<T>, values);
    visit(first, std::span<const T>(values, count));
  }
}

}  // namespace statedict::detail
