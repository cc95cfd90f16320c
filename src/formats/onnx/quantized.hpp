// Finds out from a graph's nodes which of its tensors are codes, and how each becomes a weight.
#pragma once

#include <map>
#include <span>
#include <string>

#include "formats/onnx/recover_names.hpp"

namespace statedict::detail::onnx {

/// Whether an operation may take codes.
bool may_take_codes(std::string_view operation);

/// JSON with an object under the name of each tensor of codes. That has the `operation` that takes
/// it and that node's integer attributes, the weight's `name`, and those of its `scale` and `zeros`
/// if they are known. Empty if the graph has no codes.
std::string describe_codes(std::span<const NamedValue> values, std::span<const Node> nodes);

}  // namespace statedict::detail::onnx
