// Reads the two containers that torch.save puts a pickle and its storages in.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

/// A zip archive of `FOLDER/data.pkl` and `FOLDER/data/KEY`: the default since PyTorch 1.6.
const Value* read_pytorch_zip(const Candidate& file, Reading& reading);

/// Five pickles in a row, and then the storages.
const Value* read_pytorch_legacy(const Candidate& file, Reading& reading);

}  // namespace statedict::detail
