#pragma once

#include <string>
#include <string_view>

namespace statedict::detail {

std::string to_base64(std::string_view bytes);
/// Throws `ErrorKind::corrupt`.
std::string from_base64(std::string_view text);

}  // namespace statedict::detail
