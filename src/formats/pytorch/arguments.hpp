// Reads the plain arguments of the calls in a PyTorch pickle.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tree/value.hpp"

namespace statedict::detail {

/// Small enough to multiply by the size of an element.
inline constexpr std::uint64_t kLargestCount = std::uint64_t{1} << 58;

/// The items of a tuple or list. Empty for anything else.
inline std::span<const Value* const> items_of(const Value* value) {
  const Sequence* const sequence = value == nullptr ? nullptr : value->get<Sequence>();
  if (sequence == nullptr) return {};
  return sequence->items;
}

/// An integer from 0 to `kLargestCount`.
inline std::optional<std::uint64_t> as_count(const Value& value) {
  const auto* number = value.get<std::int64_t>();
  if (number == nullptr || static_cast<std::uint64_t>(*number) > kLargestCount) return std::nullopt;
  return *number;
}

}  // namespace statedict::detail
