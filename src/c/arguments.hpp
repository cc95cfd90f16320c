// Turns the C API's structs into the library's own. Errors are `ErrorKind::invalid_argument`.
#pragma once

#include "statedict/compare.hpp"
#include "statedict/save.hpp"
#include "statedict/statedict.h"

namespace statedict::detail {

/// Throws if `pointer` is null.
void expect_given(const void* pointer, std::string_view what);

OpenOptions open_options_from(const statedict_options* given);
LoadOptions load_options_from(const statedict_options* given);
SaveOptions save_options_from(const statedict_options* given);
CompareOptions compare_options_from(const statedict_options* given);

Buffer buffer_from(const statedict_tensor& tensor);
/// It refers to the tensors' values.
Bindings bindings_from(const statedict_tensor* tensors, std::size_t count);
/// Its dtype may be a block type.
void add_tensor(statedict::Dict& dict, const statedict_tensor& tensor);
void add_value(statedict::Dict& dict, const statedict_value& value);

}  // namespace statedict::detail
