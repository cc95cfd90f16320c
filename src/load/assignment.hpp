// A field that holds one value, and whether a value of the file suits it.
#pragma once

#include <string>

#include "items/items.hpp"
#include "model/fields.hpp"
#include "model/layouts.hpp"
#include "tensor/blocks.hpp"
#include "transfer/box.hpp"

namespace statedict::detail {

/// How a field gets its value. It follows from the field alone.
enum class Target : std::uint8_t {
  text,       ///< A string is assigned.
  view,       ///< A `TensorView` is pointed at the file, or at a copy.
  resized,    ///< An empty tensor is given the file's shape, and then written.
  scattered,  ///< A range that is not contiguous takes its elements from a copy.
  in_place,   ///< A sized tensor or a number is written where it lies.
};

/// A field that holds one value, and what goes into it.
struct Assignment {
  std::string name;
  Field field;
  TensorPtr tensor;  ///< In the field's layout. Null for text.
  const std::string* text = nullptr;
  Rare<Buffer> memory = {};  ///< Unset for a field that has no buffer, or that `takes_dtype`.
  Target target = Target::in_place;
  bool takes_shape = false;    ///< The field is empty, and takes its shape from the file.
  bool takes_dtype = false;    ///< It takes any dtype and rank too.
  bool is_new_tensor = false;  ///< The field is an empty `Tensor`.
  bool is_aside = false;       ///< It is an element of a `Growth`, and not yet part of the model.
  /// The first assignment to the same memory, if that is another.
  const Assignment* twin = nullptr;
  const BlockType* blocks = nullptr;  ///< What `tensor` is the bytes of, for a `Blocks` field.

  /// The field's as it is now.
  [[nodiscard]] const Buffer& buffer() const {
    static const Buffer none;
    return memory ? *memory : none;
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
Assignment unassigned(std::string name, Field field);

/// How `unassigned`'s result is reported if the file has nothing for it.
Missing missing(Assignment assignment);

/// Gives the assignment its source. Throws `ErrorKind::mismatch` with what is wrong and the likely
/// cure, to follow the field's name. An unreadable tensor passes, and fails when it is read.
void assign(Assignment& assignment, const Item& item);

}  // namespace statedict::detail
