#include "formats/onnx/recover_names.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::onnx {
namespace {

bool is_anonymous(std::string_view name) {
  if (name.starts_with("val_")) name.remove_prefix(4);
  return name.starts_with("onnx::") || parse_index(name);
}

const LazyTensor* as_matrix(const Value& value) {
  const auto* node = value.get<TensorValue>();
  return node != nullptr && !node->tensor->failure && node->tensor->shape.size() == 2
             ? node->tensor.get()
             : nullptr;
}

// "/blocks/blocks.0/fc/MatMul" is in blocks.0.fc: a numbered module repeats the name before it.
std::optional<std::string> module_by_node_name(std::string_view name) {
  constexpr std::string_view kEnd = "/MatMul";
  if (!name.starts_with('/') || !name.ends_with(kEnd)) return std::nullopt;
  name.remove_suffix(kEnd.size());
  std::string module;
  for (std::string_view last; !name.empty();) {
    const std::string_view scope = name.substr(1, name.find('/', 1) - 1);
    name.remove_prefix(1 + scope.size());
    const bool repeats =
        !last.empty() && scope.starts_with(last) && scope.substr(last.size()).starts_with('.');
    module = join_name(module, scope.substr(repeats ? last.size() + 1 : 0));
    last = scope;
  }
  return module;
}

// "['', 'block', 'block.fc', 'linear_3']" is in block.fc.
std::optional<std::string> module_by_scopes(std::string_view scopes) {
  const std::size_t last = scopes.rfind("', 'linear");
  const std::size_t start = last == 0 || last == std::string_view::npos
                                ? std::string_view::npos
                                : scopes.rfind('\'', last - 1);
  if (start == std::string_view::npos || scopes.find(',', last + 2) != std::string_view::npos)
    return std::nullopt;
  return std::string(scopes.substr(start + 1, last - start - 1));
}

// A module's later calls are numbered: "fc_1.weight" may be a repeat of "fc.weight".
std::optional<std::string> name_of_first_call(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  const std::size_t mark = name.rfind('_', dot);
  if (dot == std::string_view::npos || mark == std::string_view::npos ||
      !parse_index(name.substr(mark + 1, dot - mark - 1))) {
    return std::nullopt;
  }
  return std::string(name.substr(0, mark)).append(name.substr(dot));
}

bool mentions(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

// Any other module may have computed the matrix that it multiplies by.
bool is_in_plain_linear(const Node& node) {
  return node.classes.empty() || mentions(node.classes, "modules.linear.Linear', 'aten.linear") ||
         mentions(node.classes, "modules.linear.NonDynamicallyQuantizableLinear', 'aten.linear");
}

// The newer exporter leaves what it has folded under the name of the first layer's weight.
bool has_folded_inputs(const Node& node) {
  return (node.operation.starts_with("Conv") || node.operation == "Gemm") &&
         (mentions(node.rewrites, "BatchNorm") || mentions(node.rewrites, "Affine") ||
          mentions(node.classes, "batch_norm"));
}

class Recovery {
 public:
  Recovery(std::vector<NamedValue>& values, const std::vector<Node>& nodes, Tree& tree)
      : values_(values), nodes_(nodes), tree_(tree) {
    for (std::size_t i = 0; i < values.size(); ++i) positions_.emplace(values[i].name, i);
  }

  void run() {
    const auto stored = static_cast<std::ptrdiff_t>(values_.size());
    for (const Node& node : nodes_) {
      if (node.operation == "Identity") restore_equal(node);
      if (node.operation == "Add" && node.inputs.size() == 2) find_bias(node);
    }
    forget_shared_biases();
    // A scope or a bias has its module's own name, so it is surer than a node's. A weight that
    // several modules share gets each one's name only from those.
    for (const bool is_sure : {true, false}) {
      for (const Node& node : nodes_) {
        if (node.operation == "MatMul" && node.inputs.size() == 2) rename(node, is_sure);
      }
    }
    for (const Node& node : nodes_) {
      if (has_folded_inputs(node)) mark_folded(node);
    }
    values_.erase(std::remove_if(values_.begin() + stored, values_.end(),
                                 [](const NamedValue& copy) { return is_anonymous(copy.name); }),
                  values_.end());
    std::vector<std::string> left;
    for (const NamedValue& one : values_) {
      const auto* node = one.value->get<TensorValue>();
      if ((is_anonymous(one.name) || one.name.ends_with(kFolded)) && node != nullptr &&
          node->tensor->shape.size() >= 2)
        left.push_back(one.name);
    }
    if (!left.empty()) {
      tree_.add_note(
          "the graph does not show these to be a module's own weights, so they stay as they are: " +
          list_text(left));
    }
  }

 private:
  static constexpr std::string_view kFolded = "_folded";

  void mark_folded(const Node& node) {
    for (std::size_t i = 1; i < node.inputs.size(); ++i) {
      const auto found = positions_.find(node.inputs[i]);
      if (found != positions_.end() && !is_anonymous(found->first))
        values_[found->second].name = found->first + std::string(kFolded);
    }
  }

  // Equal biases may be stored as one, which then names none of the matrices before it.
  void forget_shared_biases() {
    std::map<std::string, std::set<const Value*>> matrices;
    for (const Node& node : nodes_) {
      if (node.operation != "MatMul" || node.inputs.size() != 2) continue;
      const auto matrix = positions_.find(node.inputs[1]);
      if (matrix == positions_.end()) continue;
      if (is_anonymous(matrix->first)) matrix_nodes_.insert(node.name);
      if (const auto bias = biases_.find(node.output); bias != biases_.end())
        matrices[bias->second].insert(values_[matrix->second].value);
    }
    std::erase_if(biases_, [&](const auto& one) { return matrices[one.second].size() > 1; });
  }

  // The exporter stores equal tensors once, and makes the others with Identity.
  void restore_equal(const Node& node) {
    const auto source =
        node.inputs.size() == 1 ? positions_.find(node.inputs[0]) : positions_.end();
    if (source == positions_.end() || node.output.starts_with('/')) return;
    const Value* const value = values_[source->second].value;
    if (positions_.emplace(node.output, values_.size()).second)
      values_.push_back({node.output, value});
  }

  void find_bias(const Node& node) {
    for (const int i : {0, 1}) {
      if (node.inputs[i].ends_with("bias") && positions_.contains(node.inputs[i])) {
        biases_.emplace(node.inputs[1 - i], node.inputs[i]);
      }
    }
  }

  [[nodiscard]] std::optional<std::string> name_for(const Node& node, bool is_sure) const {
    if (!node.scopes.empty()) {
      const auto module =
          is_sure && is_in_plain_linear(node) ? module_by_scopes(node.scopes) : std::nullopt;
      return module ? std::optional(join_name(*module, "weight")) : std::nullopt;
    }
    if (const auto bias = biases_.find(node.output); bias != biases_.end()) {
      // A module that adds a bias of its own after its Linear is not that Linear.
      const std::string& name = bias->second;
      const std::optional<std::string> module = module_by_node_name(node.name);
      const std::string stem = name.substr(0, name.size() - 4);
      const bool is_outer = module && module->starts_with(stem) && module->size() > stem.size() &&
                            (stem.empty() || stem.ends_with('.'));
      if (!is_outer) return is_sure ? std::optional(stem + "weight") : std::nullopt;
    }
    // A module that multiplies by several matrices does not show which is its weight.
    if (matrix_nodes_.contains(node.name + "_1")) return std::nullopt;
    const auto module = module_by_node_name(node.name);
    return module && !is_sure ? std::optional(join_name(*module, "weight")) : std::nullopt;
  }

  void rename(const Node& node, bool is_sure) {
    const auto found = positions_.find(node.inputs[1]);
    if (found == positions_.end() || !is_anonymous(node.inputs[1])) return;
    NamedValue& weight = values_[found->second];
    const LazyTensor* const matrix = as_matrix(*weight.value);
    const std::optional<std::string> name = name_for(node, is_sure);
    if (matrix == nullptr || !name || positions_.contains(*name)) return;
    if (const auto first = is_sure ? std::nullopt : name_of_first_call(*name)) {
      const auto named = stored_as_.find(*first);
      if (named != stored_as_.end() && named->second == matrix) return;
    }
    if (weight.name == node.inputs[1]) {
      stored_as_.emplace(*name, matrix);
      weight = {*name, tree_.add(transpose(*matrix, 0, 1))};
      positions_.emplace(*name, found->second);
    } else if (is_sure) {
      positions_.emplace(*name, values_.size());
      values_.push_back({*name, weight.value});
    }
  }

  std::vector<NamedValue>& values_;
  const std::vector<Node>& nodes_;
  Tree& tree_;
  std::map<std::string, std::size_t> positions_;
  std::map<std::string, std::string> biases_;           // By what each is added to.
  std::set<std::string> matrix_nodes_;                  // The MatMuls by a matrix without a name.
  std::map<std::string, const LazyTensor*> stored_as_;  // The matrix behind each recovered name.
};

}  // namespace

bool tells_names(std::string_view operation) {
  return operation == "MatMul" || operation == "Add" || operation == "Identity" ||
         operation == "Gemm" || operation.starts_with("Conv");
}

void recover_names(std::vector<NamedValue>& values, const std::vector<Node>& nodes, Tree& tree) {
  Recovery(values, nodes, tree).run();
}

}  // namespace statedict::detail::onnx
