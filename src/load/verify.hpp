// Reads all that a checkpoint stores, and so finds any damage that its checksums can show.
#pragma once

#include "statedict/checkpoint.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

struct Coverage {
  std::uint64_t bytes = 0;
  std::uint64_t checked_bytes = 0;  ///< Those that a checksum covers.
};

/// Throws for damage. With `keeps`, remote bytes stay at hand for a later read.
Coverage verify_stored(const Checkpoint& checkpoint, TransferOptions options, bool keeps = false);

/// What the coverage means for a reader, as the end of a sentence.
std::string coverage_text(const Coverage& coverage);

}  // namespace statedict::detail
