// Works out from a checkpoint's names which structs and vectors would hold its values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "inventory.hpp"

namespace statedict::cli {

/// The type of one field, which may stand for several values in the file.
struct Schema {
  enum class Kind {
    tensor,
    plain,    ///< A number, a string or a list of numbers.
    skipped,  ///< Nothing that a field could load.
    record,
    vector,
  };

  std::string name = {};  ///< In the file, below the record that holds it. It may hold dots.
  Kind kind = Kind::record;
  bool optional = false;  ///< Some of the records or indices that it stands for lack it.
  /// The C++ type of a plain value, or why a value is skipped.
  std::string detail = {};
  std::optional<DType> dtype = {};  ///< Unset if the tensors differ in it.
  Shape shape = {};                 ///< -1 where they differ. A vector has its length here.
  /// A record's members in file order, or a vector's one element.
  std::vector<Schema> members = {};
};

/// The root is a record or a vector, or is skipped if nothing can be loaded.
Schema schema_of(const Inventory& inventory);

/// Makes `schema` stand for `other` too, which has the same structure but for optional members.
void merge(Schema& schema, const Schema& other);

}  // namespace statedict::cli
