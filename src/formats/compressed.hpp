// A file of any format within gzip, or within zlib as joblib writes it.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

bool is_compressed(std::string_view head);

/// Null if what is inside is of no known format, which the first bytes tell.
const Value* read_compressed(const Candidate& file, OpenContext& context);

}  // namespace statedict::detail
