// The process's arguments, environment, streams and forks, and what standard libraries do
// differently.
#pragma once

#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace statedict::detail {

/// Returns the arguments in UTF-8, without the program's name. Afterwards the standard streams pass
/// bytes unchanged, and a write past the limit on file sizes fails instead of killing the process.
std::vector<std::string> start_command(int argc, char** argv);

/// In UTF-8. Empty if it is not set.
std::string environment_variable(const char* name);

/// What a command of the system's shell prints. Nullopt if it fails.
std::optional<std::string> output_of_command(const std::string& command);

bool is_terminal(std::FILE* stream);

/// `std::fopen` for bytes, with a path in UTF-8.
std::FILE* open_stdio(const std::string& path, bool for_writing);

/// Calls `before` ahead of each fork from now on, and `after` on both sides of it.
void watch_forks(void (*before)(), void (*after)());

/// The C++ spelling of what `std::type_info::name` returns.
std::string demangle(const char* name);

/// The number that all of `text` spells, whatever the locale.
std::optional<double> parse_real(std::string_view text);

}  // namespace statedict::detail
