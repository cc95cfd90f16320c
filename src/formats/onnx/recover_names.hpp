// PyTorch's exporters transpose a Linear's weight for MatMul, and the result gets a name such as
// onnx::MatMul_7. The nodes around it often tell which module it came from.
#pragma once

#include <string>
#include <vector>

#include "formats/onnx/tensor.hpp"

namespace statedict::detail::onnx {

/// A MatMul, an Add or an Identity.
struct Node {
  std::string name;
  std::string operation;
  std::vector<std::string> inputs;
  std::string output;
  std::string scopes;  ///< The newer exporter's list of modules, as Python prints it.
};

/// Gives such weights among `values` their names and orientation, and notes those that it cannot.
void recover_names(std::vector<NamedValue>& values, const std::vector<Node>& nodes, Tree& tree);

}  // namespace statedict::detail::onnx
