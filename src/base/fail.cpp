#include "base/fail.hpp"

#include <cerrno>
#include <system_error>

namespace statedict::detail {

void throw_formatted(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args));
}

void fail_limit(std::string_view what, std::string_view member, std::uint64_t limit) {
  fail(ErrorKind::limit,
       "{} is past the limit of {}; if you trust the file, raise Limits::{} (--limit {}=N)", what,
       limit, member, member);
}

void fail_errno(std::string_view action) {
  const int code = errno;
  fail(ErrorKind::io, "{}: {}", action, std::generic_category().message(code));
}

void rethrow_in(std::string_view context, const Error& error) {
  if (context.empty()) throw error;
  fail(error.kind(), "{}: {}", context, error.what());
}

}  // namespace statedict::detail
