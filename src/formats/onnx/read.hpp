// Reads the tensors of an ONNX model: its initializers and constants, in subgraphs too.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

/// ONNX has no magic number, but every exporter starts with the same fields.
bool is_onnx(std::string_view head);

const Value* read_onnx(const Candidate& file, OpenContext& context);

}  // namespace statedict::detail
