// Reads all the stored bytes of one checkpoint's tensors.
#pragma once

#include <string>

#include "input.hpp"
#include "load/finite.hpp"

namespace statedict::cli {

struct Verification {
  std::string text;  ///< A line, and one for each of `non_finite`.
  std::uint64_t bytes = 0;
  std::uint64_t checked_bytes = 0;  ///< Those that a checksum covers.
  std::vector<detail::NonFinite> non_finite = {};
};

/// Reads all that the checkpoint stores. With `finite` it also looks at the values. Throws for
/// damage.
Verification verification(const Checkpoint& checkpoint, const InputArguments& input, bool finite);

}  // namespace statedict::cli
