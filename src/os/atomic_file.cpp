// What every system does alike.
#include "os/atomic_file.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/locks.hpp"
#include "os/paths.hpp"

namespace statedict::detail {

AtomicFile::~AtomicFile() {
  if (!hidden_.empty()) remove_file(hidden_);
}

void AtomicFile::park() {
  give_name();
  unlock(file_);
  file_ = File();
}

void fail_exists(const std::filesystem::path& path) {
  fail(ErrorKind::io, "{} exists already; set overwrite (--force) to replace it",
       printable(path_text(path.filename())));
}

void fail_irreplaceable(const std::filesystem::path& path, std::string_view what) {
  fail(ErrorKind::io, "{} is {}, and only a regular file can be replaced",
       printable(path_text(path.filename())), what);
}

}  // namespace statedict::detail
