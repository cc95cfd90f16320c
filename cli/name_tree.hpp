// Arranges dotted names as a tree, in which numbered siblings that look alike are folded into one.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "inventory.hpp"

namespace statedict::cli {

class NameTree {
 public:
  struct Node {
    std::string_view segment = {};
    std::string_view class_name = {};      ///< Set if it is an object.
    std::optional<std::size_t> item = {};  ///< Set if it is a leaf.
    std::vector<std::size_t> children = {};
    Totals totals = {};
    std::size_t look = 0;  ///< Equal for nodes that look alike.
  };

  /// One or more siblings.
  struct Group {
    const Node* node;   ///< The first, which stands for all.
    std::string label;  ///< Printable: "fc1", "{0..31}" or "block{1,2,5}".
    std::size_t count;
  };

  /// It points into `inventory`. Without `fold`, every group is one node.
  NameTree(const Inventory& inventory, bool fold);

  [[nodiscard]] const Node& root() const { return nodes_[0]; }
  [[nodiscard]] std::vector<Group> groups(const Node& parent) const;

 private:
  std::size_t add_node(std::size_t parent, std::string_view segment);
  void add_item(std::string_view name, std::size_t item);
  void classify(const Inventory& inventory);

  bool fold_;
  bool is_recording_;
  std::vector<Node> nodes_;
  std::unordered_map<std::string_view, std::size_t> branches_;  // By their full names.
};

/// What the tree shows of a value that is no tensor.
std::string value_text(const Item& item);
/// A tensor's shape, cut short if its rank is absurd.
std::string shape_text(const Item& item);

}  // namespace statedict::cli
