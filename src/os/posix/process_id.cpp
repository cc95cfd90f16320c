#include "os/process_id.hpp"

#include <unistd.h>

namespace statedict::detail {

std::int64_t process_id() { return getpid(); }

}  // namespace statedict::detail
