// Reads and writes single elements of an array that need not be aligned.
#pragma once

#include <cstddef>
#include <cstring>

namespace statedict::detail {

template <class T>
T load_element(const void* array, std::size_t index) {
  T element;
  std::memcpy(&element, static_cast<const std::byte*>(array) + index * sizeof(T), sizeof(T));
  return element;
}

template <class T>
void store_element(void* array, std::size_t index, T element) {
  std::memcpy(static_cast<std::byte*>(array) + index * sizeof(T), &element, sizeof(T));
}

}  // namespace statedict::detail
