// The process's terminal, signals and forks, and the names of its types.
#pragma once

#include <cstdio>
#include <string>

namespace statedict::detail {

bool is_terminal(std::FILE* stream);

/// Makes a write past the limit on file sizes fail, where it would kill the process.
void survive_file_size_limit();

/// Calls `before` ahead of each fork from now on, and `after` on both sides of it.
void watch_forks(void (*before)(), void (*after)());

/// The C++ spelling of what `std::type_info::name` returns.
std::string demangle(const char* name);

}  // namespace statedict::detail
