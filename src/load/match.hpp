// Pairs a model's fields with items, from names, shapes and types alone. It changes no field:
// containers that must grow are built aside.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/fields.hpp"
#include "model/layouts.hpp"
#include "rules/items.hpp"
#include "transfer/box.hpp"

namespace statedict::detail {

/// A field that holds one value, and what goes into it.
struct Assignment {
  std::string name;
  Field field;
  TensorPtr tensor;  ///< In the field's layout. Null for text.
  const std::string* text = nullptr;
  Buffer buffer = {};     ///< The field's as it is now, if it has one.
  bool empty = false;     ///< The field takes its shape from the file.
  bool is_aside = false;  ///< It is an element of a `Growth`, and not yet part of the model.
  bool written = false;   ///< The sized field has its values already.
  /// If set, a sized field is written with this, once `tensor` has passed its checks.
  TensorPtr substitute = {};
  /// The first assignment of the same memory, if that is another.
  const Assignment* twin = nullptr;
};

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

/// The memory that a field stands for. It is the same in whatever order a field lists the elements.
struct Footprint {
  const void* address = nullptr;
  const void* space = nullptr;
  DType dtype = DType::float32;
  Axes axes = {};

  bool operator==(const Footprint&) const = default;
};

struct Missing {
  std::string name;
  Accepted shape = {};       ///< As a file would hold it.
  Footprint footprint = {};  ///< A state has none.
};

struct Problem {
  std::string name;
  std::string text;
};

struct Match {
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
  Owners owners;
  std::vector<std::shared_ptr<void>> temporaries;  ///< What the fields above may point into.

  [[nodiscard]] bool fills_nothing() const { return assignments.empty() && states.empty(); }
  /// Whether a field may still refer to the checkpoint after the load.
  [[nodiscard]] bool keeps_source() const;
};

/// `items` must outlive the result. With an `owner`, the result lists the structs of that type.
/// Throws `ErrorKind::invalid_argument` for a model that cannot be written to.
Match match(const Field& model, const Items& items, const std::type_info* owner = nullptr);

}  // namespace statedict::detail
