// What Python's own classes and functions would do when a pickle calls them.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "pickle/input.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

using Arguments = std::span<const Value* const>;

/// Under its Python 3 name.
Global python_global(std::string_view module, std::string_view name);

/// A plain value if `callable` is a container or codec of Python's, or makes a size, device or
/// layout of PyTorch's. Otherwise an `Object`. Whatever is copied is charged to `input`.
Value call_inertly(const Value& callable, Arguments arguments, PickleInput& input);

/// Leaves one item for each key, as Python does: in the first one's place, with the last value.
void merge_equal_keys(std::vector<Dict::Item>& items, PickleInput& input);

}  // namespace statedict::detail
