#include "os/process_id.hpp"

#include "os/windows/system.hpp"

namespace statedict::detail {

std::int64_t process_id() { return GetCurrentProcessId(); }

}  // namespace statedict::detail
