#include "formats/onnx/recover_names.hpp"

#include <algorithm>
#include <map>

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
    // A bias has its module's own name, so it is surer than a node's. A weight that several modules
    // share gets each one's name only from those.
    for (const bool by_bias : {true, false}) {
      for (const Node& node : nodes_) {
        if (node.operation == "MatMul" && node.inputs.size() == 2) rename(node, by_bias);
      }
    }
    values_.erase(std::remove_if(values_.begin() + stored, values_.end(),
                                 [](const NamedValue& copy) { return is_anonymous(copy.name); }),
                  values_.end());
    std::vector<std::string> left;
    for (const NamedValue& one : values_) {
      const auto* node = one.value->get<TensorValue>();
      if (is_anonymous(one.name) && node != nullptr && node->tensor->shape.size() >= 2)
        left.push_back(one.name);
    }
    if (!left.empty()) {
      tree_.add_note(
          "the graph does not show which modules these belong to, so they stay as they are: " +
          list_text(left));
    }
  }

 private:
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

  [[nodiscard]] std::optional<std::string> name_for(const Node& node, bool by_bias) const {
    if (const auto bias = biases_.find(node.output); bias != biases_.end()) {
      // A module that adds a bias of its own after its Linear is not that Linear.
      const std::string& name = bias->second;
      const std::optional<std::string> module = module_by_node_name(node.name);
      const std::string stem = name.substr(0, name.size() - 4);
      const bool is_outer = module && module->starts_with(stem) && module->size() > stem.size() &&
                            (stem.empty() || stem.ends_with('.'));
      if (!is_outer) return by_bias ? std::optional(stem + "weight") : std::nullopt;
    }
    const auto module =
        node.scopes.empty() ? module_by_node_name(node.name) : module_by_scopes(node.scopes);
    return module && !by_bias ? std::optional(join_name(*module, "weight")) : std::nullopt;
  }

  void rename(const Node& node, bool by_bias) {
    const auto found = positions_.find(node.inputs[1]);
    if (found == positions_.end() || !is_anonymous(node.inputs[1])) return;
    NamedValue& weight = values_[found->second];
    const LazyTensor* const matrix = as_matrix(*weight.value);
    const std::optional<std::string> name = name_for(node, by_bias);
    if (matrix == nullptr || !name || positions_.contains(*name)) return;
    if (const auto first = by_bias ? std::nullopt : name_of_first_call(*name)) {
      const auto named = stored_as_.find(*first);
      if (named != stored_as_.end() && named->second == matrix) return;
    }
    if (weight.name == node.inputs[1]) {
      stored_as_.emplace(*name, matrix);
      weight = {*name, tree_.add(transpose(*matrix, 0, 1))};
      positions_.emplace(*name, found->second);
    } else if (by_bias) {
      positions_.emplace(*name, values_.size());
      values_.push_back({*name, weight.value});
    }
  }

  std::vector<NamedValue>& values_;
  const std::vector<Node>& nodes_;
  Tree& tree_;
  std::map<std::string, std::size_t> positions_;
  std::map<std::string, std::string> biases_;           // By what each is added to.
  std::map<std::string, const LazyTensor*> stored_as_;  // The matrix behind each recovered name.
};

}  // namespace

void recover_names(std::vector<NamedValue>& values, const std::vector<Node>& nodes, Tree& tree) {
  Recovery(values, nodes, tree).run();
}

}  // namespace statedict::detail::onnx
