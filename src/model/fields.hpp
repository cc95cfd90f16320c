// What load and save both need in order to walk a model.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "statedict/blocks.hpp"
#include "statedict/detail/field.hpp"

namespace statedict::detail {

/// The fields directly below `field`, which inherit its layouts and its constness.
std::vector<NamedField> fields_of(const Field& field);

/// Whether the values of a field can be written where they lie.
inline bool is_writable(const Field& field) {
  return !field.type->read_only && (field.writable || field.type->shallow);
}

/// A field that holds one value and has no fields of its own.
inline bool is_leaf(FieldKind kind) { return kind <= FieldKind::text; }

/// Null unless the field is one.
inline Blocks* as_blocks(const Field& field) {
  const bool is_one = field.type->kind == FieldKind::view &&
                      field.type->identify(field.object) == type_id<Blocks>();
  return is_one ? static_cast<Blocks*>(field.object) : nullptr;
}

/// The kind of what a type holds, seen through optionals and pointers.
FieldKind held_kind(const FieldType& type);

/// The C++ name of a type, shortened for messages.
std::string type_name(const TypeId& type);

/// Throws `ErrorKind::limit` for a model so deep that its pointers must form a cycle.
void check_depth(std::size_t depth, std::string_view name);

/// The structs of one type within a model, for rules that select by type.
struct Owners {
  std::optional<TypeId> type = {};
  std::vector<std::string> names = {};
  std::vector<std::string> leaf_names = {};  ///< The first one's fields that hold one value.
  std::vector<std::string> untyped =
      {};  ///< Checkpoints whose tensors may have come from such structs.

  /// Adds `model`, which is called `name` and lists `fields`, if it has the type.
  void consider(std::string_view name, const Field& model, const std::vector<NamedField>& fields);
};

}  // namespace statedict::detail
