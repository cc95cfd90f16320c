// Passes over a pair of real tensors row by row, for the searches that go by indices.
#pragma once

#include "compare/judge.hpp"

namespace statedict::detail {

/// A stretch of the last axis, on both sides.
struct Stretch {
  const Shape& index;  ///< Of its first element.
  std::int64_t row;    ///< Counting through all the other axes.
  std::span<const double> actual;
  std::span<const double> expected;
};

/// Whether the pair has real elements in one shape, with no axis longer than `most`.
bool has_rows(const Pair& pair, std::int64_t most);

/// On the calling thread, so that no result depends on the threads.
void for_each_stretch(const Pair& pair, const std::function<void(const Stretch&)>& visit);

/// "0, 4 and 8", with "3 to 7" for a run.
std::string indices_text(std::span<const std::int64_t> indices);

}  // namespace statedict::detail
