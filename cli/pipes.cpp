#include "pipes.hpp"

#include <cstdio>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/spool.hpp"
#include "load/open.hpp"
#include "os/paths.hpp"
#include "os/process.hpp"
#include "save/save.hpp"

namespace statedict::cli {
namespace {

std::shared_ptr<std::FILE> open_stream(const std::string& path, bool for_writing) {
  if (path == "-") {
    std::FILE* const standard = for_writing ? stdout : stdin;
    if (detail::is_terminal(standard))
      detail::fail(ErrorKind::invalid_argument, "- is a terminal; give a pipe or a file");
    return {standard, [](std::FILE*) {}};
  }
  std::FILE* const file = detail::open_stdio(path, for_writing);
  if (file == nullptr) detail::fail_errno("cannot open " + detail::printable(path));
  return {file, [](std::FILE* own) { static_cast<void>(std::fclose(own)); }};
}

}  // namespace

bool is_pipe(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path own = detail::path_from(path);
  const bool is_descriptor = path.starts_with("/dev/") || path.starts_with("/proc/self/fd/");
  return path == "-" ||
         fs::is_fifo(is_descriptor ? fs::status(own, ignored) : fs::symlink_status(own, ignored));
}

Checkpoint open_pipe(const std::string& path, const OpenOptions& options) {
  const auto stream = open_stream(path, false);
  const auto spool =
      std::make_shared<detail::Spool>(0, path == "-" ? "standard input" : detail::printable(path));
  std::vector<std::byte> buffer(std::size_t{4} << 20);
  while (const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), stream.get())) {
    spool->resize(spool->size() + count);
    spool->write(spool->size() - count, std::span(buffer).first(count));
  }
  if (std::ferror(stream.get()) != 0) detail::fail_errno("cannot read " + spool->name());
  return detail::open_source(spool, options);
}

SaveReport save_to_pipe(const std::string& path, const Checkpoint& checkpoint,
                        const SaveOptions& options) {
  const auto stream = open_stream(path, true);
  const auto write = [&](std::span<const std::byte> bytes) {
    if (std::fwrite(bytes.data(), 1, bytes.size(), stream.get()) != bytes.size() ||
        std::fflush(stream.get()) != 0)
      detail::fail_errno("cannot write it");
  };
  return detail::save_to_stream(write, path, detail::hold(checkpoint), options);
}

}  // namespace statedict::cli
