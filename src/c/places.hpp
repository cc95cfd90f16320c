// The C API's paths, which may be URLs once the component `remote` has lent its client.
#pragma once

#include "statedict/store.hpp"

namespace statedict::detail {

StorePath place_from(const char* path);

}  // namespace statedict::detail
