// Prints values much as Python's `repr` does.
#pragma once

#include <cstddef>
#include <string>

#include "tree/value.hpp"

namespace statedict::detail {

/// One printable line, cut with "..." at about `most` bytes, which also bounds the work.
std::string repr(const Value& value, std::size_t most = 200);

/// The shortest text that reads back as `number`, with a point or an exponent: "1.0", "1e-08".
std::string real_text(double number);

/// In decimal, or as its size in bits if it is huge.
std::string integer_text(const BigInteger& number);

}  // namespace statedict::detail
