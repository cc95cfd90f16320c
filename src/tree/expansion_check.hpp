// Refuses a tree whose shared values multiply past a limit, without walking it that far.
#pragma once

#include "tree/names.hpp"

namespace statedict::detail {

inline constexpr std::string_view kVisitsText =
    "the number of values reached through shared references";
inline constexpr std::string_view kNamesText = "the number of names";
inline constexpr std::string_view kNameBytesText = "the size of all names";

/// Throws `ErrorKind::limit` if `name_values` is bound to. It looks at each value once, however
/// many paths lead there.
void check_expansion(const Value& root, const Limits& limits, Leaves wanted);

}  // namespace statedict::detail
