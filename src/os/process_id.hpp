// Tells a forked child from its parent.
#pragma once

#include <cstdint>

namespace statedict::detail {

std::int64_t process_id();

}  // namespace statedict::detail
