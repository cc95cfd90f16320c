// Says what a file is, when it is no checkpoint that we read.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

/// Throws `ErrorKind::unsupported`, or `ErrorKind::corrupt` for a file that is empty or all but.
[[noreturn]] void fail_foreign(const Candidate& file);

}  // namespace statedict::detail
