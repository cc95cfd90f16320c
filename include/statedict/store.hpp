// A place that holds files: a folder, a bucket, a repository, or a database of your own.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "statedict/reader.hpp"

namespace statedict {

/// Names are relative to the store's root, which is "", with a slash between folders. Several
/// threads may call a store at once. Whatever it cannot find out is an `Error`, and never `absent`.
class STATEDICT_API Store {
 public:
  enum class Kind { absent, file, folder };

  virtual ~Store() = default;

  /// What messages call it.
  [[nodiscard]] virtual std::string location() const { return "the store"; }

  [[nodiscard]] virtual Kind kind_of(const std::string& name) const = 0;
  /// A later `write` of that name must not change what the reader gives. Throws
  /// `Error::no_such_file` for a file that is absent.
  [[nodiscard]] virtual std::shared_ptr<const Reader> open(const std::string& name) const = 0;
  /// The files and folders directly in a folder, in any order.
  [[nodiscard]] virtual std::vector<std::string> list(const std::string& folder) const = 0;

  /// Makes or replaces a file in one step, with the folders above it. A store that is only read
  /// need not have this and `remove`, which then throw `ErrorKind::unsupported`.
  virtual void write(const std::string& name, const Reader& bytes);
  /// A file that is absent is no error.
  virtual void remove(const std::string& name);
};

}  // namespace statedict
