// A reference to a field of any type. Templates only fill in these tables; the code that walks a
// model is compiled, and knows no user type.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "statedict/buffer.hpp"
#include "statedict/checkpoint.hpp"
#include "statedict/detail/type_id.hpp"

namespace statedict {

class FieldVisitor;
struct LoadOptions;

namespace detail {

enum class FieldKind : std::uint8_t {
  tensor,    ///< Has a `buffer`.
  number,    ///< Has a `buffer` of rank 0.
  view,      ///< A `TensorView`, or `Blocks`.
  text,      ///< A string.
  model,     ///< Lists named fields. It is saved flat, like a `state_dict()`.
  dict,      ///< A `Dict`, which is saved nested.
  list,      ///< Lists fields by index.
  tuple,     ///< The same, saved as a tuple.
  map,       ///< Lists fields by key.
  optional,  ///< Lists one unnamed field, or none.
  state,     ///< Loads and saves a whole subtree by itself, as an optimizer does.
};

/// What can be done with one type. A function is null where it does not apply.
struct FieldType {
  FieldKind kind = FieldKind::tensor;
  bool shallow = false;    ///< What it refers to stays writable when it is const.
  bool read_only = false;  ///< Its elements are const.
  bool dynamic = false;    ///< While empty, it takes any dtype and rank.
  TypeId (*identify)(void* object) = nullptr;

  // An empty field is built aside, and moved in last.
  std::shared_ptr<void> (*create)() = nullptr;
  void (*move)(void* to, void* from) = nullptr;
  /// Gives the new tensor what the field must keep, such as its device, before it is resized.
  void (*inherit)(void* aside, void* object) = nullptr;

  void (*list)(void* object, FieldVisitor& visitor) = nullptr;
  /// Adds a default element for each key. A map skips what is no key of its type.
  void (*add)(void* object, const std::vector<std::string_view>& keys) = nullptr;
  /// The same for a map whose elements never move. It gives the address of each new one, or null.
  void (*place)(void* object, const std::vector<std::string_view>& keys, void** places) = nullptr;
  const FieldType& (*element)() = nullptr;

  Buffer (*buffer)(void* object) = nullptr;
  void (*resize)(void* object, DType dtype, const Shape& shape) = nullptr;
  /// Told that the values are about to be overwritten in place. It must not fail.
  void (*touch)(void* object) = nullptr;
  // A range that isn't contiguous has no data in its `buffer`, and is copied through these.
  void (*gather)(void* object, void* out) = nullptr;
  void (*scatter)(void* object, const void* in) = nullptr;

  std::string_view (*text)(void* object) = nullptr;

  /// Reads and checks everything, and returns what applies it, which must not fail.
  std::function<void()> (*stage)(void* object, const Checkpoint&, const LoadOptions&) = nullptr;
  /// The tensors of the result may point into the object.
  Checkpoint (*describe)(void* object) = nullptr;

  bool is_pytorch = false;  ///< It is a tensor of PyTorch's, whose strides a save keeps.
};

/// One step from how a field holds a tensor to how files hold it.
struct Layout {
  /// The argument of `part` is the whole shape, and then where the field starts in it.
  enum class Step : std::uint8_t { transpose, permute, reshape, blocks, part };
  Step step;
  Shape argument = {};
};

struct Field {
  void* object = nullptr;
  const FieldType* type = nullptr;
  bool writable = false;
  std::shared_ptr<void> owner = {};  ///< Set if the object was a temporary.
  std::vector<Layout> layouts = {};  ///< Innermost first.
};

struct NamedField {
  std::string name;
  Field field;
  bool integer_key = false;
};

/// The table of `T`. Defined in field_types.hpp.
template <class T>
const FieldType& field_type();

/// Refers to an lvalue or a view; a temporary that owns its data does not compile.
template <class T>
Field refer_to(T&& object);

/// The field as a checkpoint that points into it, for a state's `describe` outside the core.
STATEDICT_API Checkpoint describe_field(const Field& field);

}  // namespace detail
}  // namespace statedict
