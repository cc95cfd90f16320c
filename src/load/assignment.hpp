// Decides whether one value suits one field.
#pragma once

#include <string>

#include "load/match.hpp"

namespace statedict::detail {

/// An assignment of the leaf `field` that has no source yet.
Assignment unassigned(std::string name, Field field);

/// How `unassigned`'s result is reported if the file has nothing for it.
Missing missing(Assignment assignment);

/// Gives the assignment its source. Throws `ErrorKind::mismatch` with what is wrong and the likely
/// cure, to follow the field's name. An unreadable tensor passes, and fails when it is read.
void assign(Assignment& assignment, const Item& item);

}  // namespace statedict::detail
