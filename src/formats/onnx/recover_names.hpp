// PyTorch's exporters transpose a Linear's weight for MatMul, and the result gets a name such as
// onnx::MatMul_7. The nodes around it often tell which module it came from.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/tensor.hpp"

namespace statedict::detail::onnx {

struct Node {
  std::string name;
  std::string operation;
  std::vector<std::string> inputs;
  std::string output;
  std::map<std::string, std::int64_t> integers;  ///< Its attributes of that type.
  std::string scopes;    ///< The newer exporter's list of modules, as Python prints it.
  std::string classes;   ///< The classes of those modules.
  std::string rewrites;  ///< The rules by which its optimizer made the node.
};

bool tells_names(std::string_view operation);

/// Gives such weights among `values` their names and orientation, and notes those that it cannot.
/// A weight that the exporter has folded others into loses its name.
void recover_names(std::vector<NamedValue>& values, const std::vector<Node>& nodes, Tree& tree);

}  // namespace statedict::detail::onnx
