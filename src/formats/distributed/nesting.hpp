// Rebuilds the nested dicts and lists that a distributed checkpoint was flattened from.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tree/value.hpp"

namespace statedict::detail {

class Nesting {
 public:
  /// A dict's key, which was saved as text whatever it was, or a list's index.
  using Step = std::variant<std::string, std::int64_t>;

  explicit Nesting(Tree& tree);

  /// Throws `ErrorKind::corrupt` if the path is taken. It is not empty.
  void insert(const std::vector<Step>& path, const Value* value);
  /// Returns the root.
  const Value* finish();

 private:
  Tree& tree_;
  std::vector<Value*> branches_;  // Dicts until `finish`; the first is the root.
  std::map<std::pair<const Value*, Step>, Value*> children_;  // Null for a leaf.
};

}  // namespace statedict::detail
