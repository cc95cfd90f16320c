#pragma once

#include <cstddef>

#include "statedict/detail/export.hpp"

namespace statedict::detail {

/// Asks for huge pages under a block that has not been touched yet.
STATEDICT_API void advise_huge_pages(void* memory, std::size_t bytes) noexcept;

}  // namespace statedict::detail
