// Reads the tensors of an ONNX model: its initializers and constants, in subgraphs too.
#pragma once

#include "formats/onnx/tensor.hpp"

namespace statedict::detail {

/// ONNX has no magic number, but every exporter starts with the same fields.
bool is_onnx(std::string_view head);

const Value* read_onnx(const Candidate& file, OpenContext& context);
/// The same, and the files that its tensors lie in.
const Value* read_onnx_with(const Candidate& file, OpenContext& context,
                            onnx::ExternalData& external);

}  // namespace statedict::detail
