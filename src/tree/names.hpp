// Gives each value of a tree its name: its path from the root, joined with dots.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/text_buffer.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// The name of a root that is itself a tensor.
inline constexpr std::string_view kBareTensorName = "tensor";

struct Child {
  std::string segment;
  const Value* value;
};

/// Whether a value can have children: a sequence, a dict or an object.
bool is_container(const Value& value);
/// A key as a segment of a name: text as it is, and anything else as Python prints it.
std::string key_text(const Value& key);
/// Whether the item's key is text or an integer, so that its segment depends on no other item.
bool is_named_alone(const Dict::Item& item);
/// The items of a dict or sequence, or an object's items, attributes and arguments, in file order.
/// Keys that are tensors or objects may print alike, so "#2", "#3" and so on follow the later ones.
std::vector<Child> children(const Value& value);

/// Follows a walk down a tree: it cuts cycles, and bounds depth and work by `Limits`.
class WalkGuard {
 public:
  explicit WalkGuard(const Limits& limits) : limits_(limits) {}
  /// Counts a visit. Throws `ErrorKind::limit`.
  void visit();
  /// Goes down into a container, unless it is an ancestor of itself. Throws `ErrorKind::limit`.
  [[nodiscard]] bool enter(const Value& container);
  void leave() { path_.pop_back(); }

 private:
  Limits limits_;
  std::uint64_t visits_ = 0;
  std::vector<const Value*> path_;
};

/// Where a value is: its name, the branch that holds it, and which of that one's children it is.
struct Place {
  std::string_view name;  ///< It lies in `Names::text`, unless it is a key of the root.
  const Value* value;
  std::size_t parent;  ///< `kNoParent` for the root.
  std::size_t index;
};

inline constexpr std::size_t kNoParent = static_cast<std::size_t>(-1);
/// The index of a hidden tensor that was asked for; see hidden.hpp.
inline constexpr std::size_t kNoIndex = static_cast<std::size_t>(-1);

/// A value with no named children. A list of numbers counts as one.
using Leaf = Place;

/// A container, which holds the leaves [first, last). The root comes first, and parents before
/// their children.
struct Branch : Place {
  std::size_t first;
  std::size_t last;

  /// Where the part of a name that lies below this branch starts.
  [[nodiscard]] std::size_t prefix_length() const {
    return parent == kNoParent ? 0 : name.size() + 1;
  }
};

struct Names {
  LongList<Leaf> leaves;
  std::vector<Branch> branches;
  TextBuffer text;
};

enum class Leaves { tensors, all };

/// Names the leaves in file order, and with `Leaves::all` the branches too. Throws
/// `ErrorKind::limit`, or `ErrorKind::corrupt` if two tensors would get one name.
Names name_values(const Value& root, const Limits& limits, Leaves wanted);

}  // namespace statedict::detail
