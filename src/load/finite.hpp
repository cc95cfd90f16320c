// Counts the values that are not finite, which is how a run's divergence shows.
#pragma once

#include <string>
#include <vector>

#include "statedict/checkpoint.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

struct NonFinite {
  std::string name;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
};

/// The tensors that have any. Of one that is split among ranks, only this rank's part counts.
std::vector<NonFinite> find_non_finite(const Checkpoint& checkpoint, TransferOptions options);

}  // namespace statedict::detail
