// Says what a file is, when it is no checkpoint that we read.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

/// Throws `ErrorKind::unsupported`, or `ErrorKind::corrupt` for a file that is empty or all but.
[[noreturn]] void fail_foreign(const Candidate& file);

/// Whether a file that was not read is worth a note: it is no text, or is named like a model.
bool may_hold_tensors(std::string_view name, std::string_view head);

/// What a file in a folder is likely to be, by its name and its first bytes.
enum class Promise {
  nothing,       ///< Settings, a log or a picture.
  other_format,  ///< A model in a format that we do not read.
  perhaps,       ///< An archive, a pickle, or a name that other things have too.
  checkpoint,    ///< If it does not open, it is damaged.
};
Promise promise_of(std::string_view name, std::string_view head);

}  // namespace statedict::detail
