// Python's types by name, and the record that keeps those which our pickles cannot spell, since a
// default `torch.load` would refuse them. docs/stored-formats.md specifies both as stored formats.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tree/value.hpp"

namespace statedict::detail {

/// The record of a PyTorch file that holds `encode_types`.
inline constexpr std::string_view kTypesRecord = "statedict.types";

/// Such as "ndarray", "numpy:float32", "deque:100" or "defaultdict:int".
std::string python_type_name(PythonType type);
/// `plain` for a name that this release does not know.
PythonType parse_python_type(std::string_view name);

/// Whether a default `torch.load` would refuse a pickle that names the type.
inline bool is_beyond_torch_load(PythonType type) { return type >= PythonType::ndarray; }
/// Whether the type is one of a tensor's, or beyond `torch.load`, and suits the value's data.
bool can_be_given(PythonType type, const Value& value);

/// A line for each value whose type is beyond `torch.load`, in a tree without cycles.
std::string encode_types(const Value& root);
/// Gives those types back to the values below `root`, which `tree` is still building. Returns the
/// root. Throws `ErrorKind::limit`.
const Value* restore_types(const Value* root, std::string_view record, Tree& tree);

}  // namespace statedict::detail
