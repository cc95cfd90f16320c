// Reads safetensors: the length of a JSON header, the header, and the tensors' bytes.
#pragma once

#include <string_view>

#include "formats/detect.hpp"

namespace statedict::detail {

bool is_safetensors(std::string_view head);

/// A dict in the header's order. The header's `__metadata__` becomes `Tree::metadata`.
const Value* read_safetensors(const Candidate& file, OpenContext& context);

}  // namespace statedict::detail
