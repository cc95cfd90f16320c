// With many small tensors, the page faults of growing lists cost more than reading the tensors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "statedict/detail/huge_pages.hpp"

namespace statedict::detail {

/// Makes room for `more` elements, in huge pages if they are many. Repeated calls stay linear.
template <class T>
void reserve_more(std::vector<T>& list, std::size_t more) {
  constexpr std::size_t kFewest = 256 / sizeof(T);
  if (list.capacity() - list.size() >= more) return;
  list.reserve(std::max({list.size() + more, 2 * list.size(), kFewest}));
  advise_huge_pages(list.data(), list.capacity() * sizeof(T));
}

}  // namespace statedict::detail
