// Keeps the secrets in URLs out of messages that others have worded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace statedict::cli {

/// `message` with each URL of the command line as `shown_path` gives it.
std::string without_secrets(std::string message, std::vector<std::string_view> arguments);

}  // namespace statedict::cli
