// Agrees on which rank writes which box of which value.
#pragma once

#include "formats/distributed/write.hpp"
#include "group/together.hpp"
#include "save/prepare.hpp"

namespace statedict::detail {

/// Returns this rank's file, and gives the items their whole shapes and their chunks, in which a
/// file's number is its rank. `axes` names the tensors that are this rank's parts already.
FileLayout plan_together(CollectiveErrors& errors, DistributedItems& all, const ShardAxes& axes,
                         Differing differing, const TransferOptions& transfer,
                         std::vector<std::string>& notes);

}  // namespace statedict::detail
