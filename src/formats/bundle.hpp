// Reads an ordinary zip or tar archive that has checkpoints among its files, and .npz.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

/// The only checkpoint inside, or else a dict of them, each under its file's name without the
/// extension and the folder that they share. A folder with shards, or a distributed one, is
/// one checkpoint. An .npz file always gives a dict.
const Value* read_bundle(const Candidate& file, OpenContext& context);

}  // namespace statedict::detail
