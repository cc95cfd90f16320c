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
  const std::string text = fmt::format("{}: {}", action, std::generic_category().message(code));
  throw code == ENOENT ? Error::no_such_file(text) : Error(ErrorKind::io, text);
}

void rethrow_in(std::string_view context, const Error& error) {
  if (context.empty()) throw error;
  const std::string text = fmt::format("{}: {}", context, error.what());
  throw error.is_no_such_file() ? Error::no_such_file(text) : Error(error.kind(), text);
}

}  // namespace statedict::detail
