// The command's name for the library's writer of JSON.
#pragma once

#include "formats/json_writer.hpp"

namespace statedict::cli {

using Json = detail::JsonWriter;

}  // namespace statedict::cli
