// The one exception type of the library.
#pragma once

#include <stdexcept>
#include <string>

#include "statedict/detail/export.hpp"

namespace statedict {

/// Why an operation failed. Later releases may add kinds.
enum class ErrorKind {
  io,                ///< The system refused to open, read or write.
  unsupported,       ///< Not a checkpoint, or a format or tensor that statedict does not handle.
  corrupt,           ///< The file is truncated or contradicts itself.
  checksum,          ///< The bytes differ from the file's own checksum.
  not_found,         ///< No such key or tensor.
  mismatch,          ///< Names, shapes or types do not fit.
  range,             ///< A value does not fit its integer destination.
  limit,             ///< Past one of the `Limits`.
  invalid_argument,  ///< A bad option or pattern.
  device,            ///< A copy to or from a device failed.
};

/// `what()` names the file, the tensor, what was expected and found, and the likely cure.
class STATEDICT_API Error : public std::runtime_error {
 public:
  /// For a `Store`, a `Reader` or a `Device` of your own to throw.
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  /// Why the operation failed.
  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }

  /// An `ErrorKind::io` for a file that is not there, in any store. An outage or a refusal is none.
  static Error no_such_file(const std::string& message) {
    Error error(ErrorKind::io, message);
    error.is_no_such_file_ = true;
    return error;
  }
  /// Whether `no_such_file` made it.
  [[nodiscard]] bool is_no_such_file() const noexcept { return is_no_such_file_; }

 private:
  ErrorKind kind_;
  bool is_no_such_file_ = false;
};

}  // namespace statedict
