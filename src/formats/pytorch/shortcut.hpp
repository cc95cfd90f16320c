// Reads an ordinary tensor straight from a pickle's bytes. The dozen values that it is spelled with
// would cost several times all that is kept of it.
#pragma once

#include <optional>

#include "formats/pytorch/lowering.hpp"
#include "pickle/scanner.hpp"

namespace statedict::detail {

/// A `PickleHooks::shortcut`. It gives what the long way would, and leaves to that all that is
/// unusual or unreadable.
std::optional<Value> scan_tensor(Lowering& lowering, const Global& function, PickleScanner& call);

}  // namespace statedict::detail
