#pragma once

#include "statedict/detail/export.hpp"

namespace statedict::detail {

/// Whether statedict started this thread, for one operation. Nothing on it needs restoring.
STATEDICT_API bool is_helper_thread() noexcept;

}  // namespace statedict::detail
