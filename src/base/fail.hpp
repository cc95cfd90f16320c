// Builds and throws errors. They are cold, so compilers keep the code for messages out of the way.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "statedict/error.hpp"

namespace statedict::detail {

[[noreturn, gnu::cold]] void throw_formatted(ErrorKind kind, fmt::string_view format,
                                             fmt::format_args args);

/// Throws an `Error`. Pass text that came from a file through `printable`.
template <class... Args>
[[noreturn, gnu::cold]] void fail(ErrorKind kind, fmt::format_string<Args...> format,
                                  Args&&... args) {
#if FMT_VERSION >= 100000
  throw_formatted(kind, format.get(), fmt::make_format_args(args...));
#else
  throw_formatted(kind, format, fmt::make_format_args(args...));
#endif
}

/// Throws `ErrorKind::limit`, saying which member of `Limits` to raise.
[[noreturn, gnu::cold]] void fail_limit(std::string_view what, std::string_view member,
                                        std::uint64_t limit);

/// Throws `ErrorKind::io` with `action` and the text for `errno`.
[[noreturn, gnu::cold]] void fail_errno(std::string_view action);

/// Throws `error` again with "`context`: " before its message.
[[noreturn, gnu::cold]] void rethrow_in(std::string_view context, const Error& error);

}  // namespace statedict::detail
