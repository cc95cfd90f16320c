// An ONNX model's files, and copies of them in which some tensors have other values.
#pragma once

#include "formats/onnx/tensor.hpp"
#include "refit/making.hpp"
#include "statedict/refit.hpp"
#include "statedict/remote.hpp"

namespace statedict::detail {

struct GraphFiles {
  SourcePtr model;
  onnx::ExternalData external;
  Checkpoint tensors;
};

/// A file, in the store of the folder that it and its external data lie in.
StorePath in_its_folder(const std::string& path, StoreMaker store_of);

GraphFiles open_graph(const StorePath& place, const Limits& limits);

/// `values` are by the graph's names. External data gets names that no file has, so the model,
/// which comes last, is the commit.
void save_graph(const GraphFiles& graph, const Weights& values, const StorePath& out,
                const RefitOptions& options, RefitReport& report);

}  // namespace statedict::detail
