// joblib pickles a wrapper in place of each NumPy array, and writes the array's bytes right after
// the opcode that gives the wrapper its state.
#pragma once

#include <optional>
#include <vector>

#include "formats/pytorch/lowering.hpp"

namespace statedict::detail {

struct JoblibStream {
  const SourcePtr& file;
  PickleInput& input;
  Tree& tree;
  std::vector<Value*>& inner_objects;  ///< Of arrays of objects, which are pickles of their own.
};

bool is_joblib_wrapper(const Object& object);

/// If `object` is such a wrapper, takes its array out of the stream and makes it its one element.
void read_joblib_array(Object& object, const JoblibStream& stream);

/// A wrapper as its array. See `LowerObject`.
std::optional<Value> lower_joblib_array(const Object& object, Lowering& lowering);

}  // namespace statedict::detail
