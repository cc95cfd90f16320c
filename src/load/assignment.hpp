// A field that holds one value, and whether a value of the file suits it.
#pragma once

#include <string>

#include "items/items.hpp"
#include "model/fields.hpp"
#include "model/layouts.hpp"
#include "tensor/blocks.hpp"
#include "transfer/box.hpp"

namespace statedict::detail {

using Layouts = std::vector<Layout>;

/// How a field gets its value. It follows from the field alone.
enum class Target : std::uint8_t {
  text,       ///< A string is assigned.
  view,       ///< A `TensorView` is pointed at the file, or at a copy.
  resized,    ///< An empty tensor is given the file's shape, and then written.
  scattered,  ///< A range that is not contiguous takes its elements from a copy.
  in_place,   ///< A sized tensor or a number is written where it lies.
};

/// A field that holds one value, and the item that goes into it. It is a row that refers to both: a
/// stored tensor that an empty field takes as it is needs no `details`.
struct Assignment {
  struct Details {
    TensorPtr tensor = {};  ///< In place of the item's, if the field's layout changes that.
    Buffer memory = {};     ///< Unset for a field that has no buffer, or that `takes_dtype`.
    const Assignment* twin = nullptr;
    const BlockType* blocks = nullptr;  ///< What the tensor is the bytes of, for a `Blocks` field.
  };

  void* object;
  const FieldType* type;
  const Item* item = nullptr;  ///< Set by `assign`, and needed by `name` and `tensor`.
  Rare<Details> rare = {};
  Target target = Target::in_place;
  bool takes_shape = false;    ///< The field is empty, and takes its shape from the file.
  bool takes_dtype = false;    ///< It takes any dtype and rank too.
  bool is_new_tensor = false;  ///< The field is an empty `Tensor`.
  bool is_aside = false;       ///< It is an element of a `Growth`, and not yet part of the model.

  [[nodiscard]] std::string_view name() const { return item->name; }
  /// In the field's layout. Null for text.
  [[nodiscard]] const TensorPtr& tensor() const {
    return rare && rare->tensor ? rare->tensor : item->tensor;
  }
  /// The first assignment to the same memory, if that is another.
  [[nodiscard]] const Assignment* twin() const { return rare ? rare->twin : nullptr; }
  /// The field's as it is now.
  [[nodiscard]] const Buffer& buffer() const {
    static const Buffer none;
    return rare ? rare->memory : none;
  }
  /// Makes them, if need be.
  Details& details() {
    if (!rare) rare = Details{};
    return *rare;
  }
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

/// An assignment of the leaf `field` that has no source yet.
Assignment unassigned(std::string_view name, const Field& field);

/// How `unassigned`'s result is reported if the file has nothing for it.
Missing missing(std::string name, const Assignment& assignment, const Layouts& layouts);

/// Gives the assignment its source. Throws `ErrorKind::mismatch` with what is wrong and the likely
/// cure, to follow the field's name. An unreadable tensor passes, and fails when it is read.
void assign(Assignment& assignment, const Item& item, const Layouts& layouts);

}  // namespace statedict::detail
