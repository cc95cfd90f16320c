// Decides whether one value suits one field.
#pragma once

#include <string>

#include "load/match.hpp"

namespace statedict::detail {

/// A pairing of the leaf `field` that has no source yet.
Pairing unpaired(std::string name, Field field);

/// How `unpaired`'s result is reported if the file has nothing for it.
Missing missing(Pairing pairing);

/// Gives the pairing its source. Throws `ErrorKind::mismatch` with what is wrong and the likely
/// cure, to follow the field's name. An unreadable tensor passes, and fails when it is read.
void pair_with(Pairing& pairing, const Item& item);

}  // namespace statedict::detail
