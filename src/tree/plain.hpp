// Which parts of a tree can be written out as they are.
#pragma once

#include <complex>
#include <optional>
#include <string_view>

#include "tree/value.hpp"

namespace statedict::detail {

inline constexpr std::string_view kComplexClass = "builtins.complex";

/// A complex number is the one `Object` that is written as it is.
std::optional<std::complex<double>> as_complex(const Value& value);

/// Whether a `Global` of that name is written as it is: a dtype, a quantization scheme or a class
/// of tensors. A default `torch.load` accepts these, and none of them runs anything.
bool is_torch_constant(std::string_view name);

/// Whether Python can hash it, and it is small: a number, text, bytes, None, one of PyTorch's
/// constants, or a tuple of those.
bool is_plain_key(const Value& value);

/// Whether it is what a `state_dict()` has as `_metadata`: a dict of small dicts of plain keys.
bool is_plain_metadata(const Value& value);

}  // namespace statedict::detail
