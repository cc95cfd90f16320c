// The flat list of named values that every step of a plan works on.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/name_index.hpp"
#include "tree/names.hpp"

namespace statedict::detail {

struct Item {
  std::string_view name;  ///< Part of the leaf's, until it is renamed.
  TensorPtr tensor;       ///< Null for a plain value.
  const Leaf* leaf;       ///< Where it came from.
  /// False once a filter has left it out. It keeps its place, so that its field counts as skipped.
  bool selected = true;
  bool transformed = false;  ///< A rule has changed its values or their layout.
  Coding coding = {};
  bool is_rearranged = false;  ///< A rule other than `split` or `shard` has changed it.
  /// The axis along which a `shard` rule says that the ranks' parts follow each other, or -1.
  std::int8_t shard_axis = -1;
  std::shared_ptr<const std::string> new_name = {};

  void rename(std::string text) {
    if (text == name) return;
    new_name = std::make_shared<std::string>(std::move(text));
    name = *new_name;
  }
};

using Items = LongList<Item>;

/// The leaves, which must outlive the result, without the first `prefix_length` bytes of each name.
Items items_of(std::span<const Leaf> leaves, std::size_t prefix_length = 0);

/// Finds items by name. Of several with one name, a selected tensor is preferred.
class ItemIndex {
 public:
  explicit ItemIndex(const Items& items) : items_(items) {}

  [[nodiscard]] const Item* find(std::string_view name);
  /// The items whose names start with "`prefix`.", or all for an empty prefix, in any order.
  [[nodiscard]] std::span<const Item* const> below(std::string_view prefix);

 private:
  const Items& items_;
  std::size_t next_ = 0;             // After the last one found.
  std::optional<NameIndex> index_;   // Built when that guess first fails.
  std::vector<const Item*> sorted_;  // Filled, and then sorted, when first needed.
  bool is_sorted_ = false;
};

/// Step 1001 is 1000 in bfloat16, and step 70000 is infinite in float16.
bool is_step_counter(const Item& item);

/// Throws `ErrorKind::invalid_argument` if renaming has given two selected items one name.
void expect_distinct_names(const Items& items);

}  // namespace statedict::detail
