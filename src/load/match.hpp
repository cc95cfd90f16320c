// Pairs a model's fields with items, from names, shapes and types alone. It changes no field:
// containers that must grow are built aside.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "items/items.hpp"
#include "load/assignment.hpp"
#include "model/fields.hpp"
#include "model/layouts.hpp"
#include "transfer/box.hpp"

namespace statedict::detail {

/// A container or optional that replaces a field, once everything in it is filled.
struct Growth {
  Field field;
  std::shared_ptr<void> aside;
};

/// A field that loads a subtree by itself.
struct StateField : NamedField {
  std::vector<const Item*> items;  ///< The selected ones at or below its name; at least one.
  std::string original = {};       ///< The subtree's name before any renaming; see states.hpp.
};

struct Problem {
  std::string name;
  std::string text;
};

/// Bytes that two fields without gaps have in common. The second starts with them.
/// With no `bytes`, the second is one of a group with strided fields, which may have some in
/// common, and `first` is the group's first.
struct FieldOverlap {
  const Assignment* first;
  const Assignment* second;
  std::uint64_t offset;  ///< In the first.
  std::uint64_t bytes;
};

/// It points into itself and into its items, so it can only be moved.
struct Match {
  Match() = default;
  Match(Match&&) = default;
  Match& operator=(Match&&) = default;

  LongList<Assignment> assignments;
  std::vector<StateField> states;
  std::vector<Growth> growths;  ///< Inner ones first.
  std::vector<Missing> missing;
  std::vector<std::string> skipped;
  /// Fields that the file lacks, each with the assignment that fills its memory.
  std::vector<std::pair<std::string, const Assignment*>> tied;
  std::vector<std::string> left_empty;  ///< Containers that could grow, and found nothing.
  std::vector<Problem> mismatches;      ///< Wrong shapes and types.
  std::vector<Problem> gaps;            ///< What keeps a container from growing.
  std::vector<bool> used;               ///< By position in the items.
  std::vector<FieldOverlap> overlaps;
  Owners owners;
  std::vector<std::shared_ptr<void>> temporaries;  ///< What the fields above may point into.
  /// The items that stand for the elements of a list of numbers.
  std::map<std::string, std::pair<Leaf, Item>, std::less<>> elements;

  [[nodiscard]] bool fills_nothing() const { return assignments.empty() && states.empty(); }
  /// Whether a field may still refer to the checkpoint after the load.
  [[nodiscard]] bool keeps_source() const;
};

/// `items` must outlive the result. With an `owner`, the result lists the structs of that type.
/// Throws `ErrorKind::invalid_argument` for a model that cannot be written to.
Match match(const Field& model, const Items& items, const TypeId* owner = nullptr);

}  // namespace statedict::detail
