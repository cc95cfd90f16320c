#pragma once

#include <filesystem>
#include <type_traits>

#include "statedict/fields.hpp"
#include "statedict/open.hpp"

namespace statedict::detail {

/// A value that is only read, as a field. Text names a file, and an Eigen expression is evaluated.
template <class T>
Field operand(const T& value, bool verify_checksums = true) {
  if constexpr (std::is_same_v<T, std::filesystem::path> || Text<T>) {
    return hold(open(std::filesystem::path(value), {.verify_checksums = verify_checksums}));
  } else if constexpr (!TensorByTraits<T> && requires { typename T::PlainObject; }) {
    return hold(typename T::PlainObject(value));
  } else {
    return hold(value);
  }
}

}  // namespace statedict::detail
