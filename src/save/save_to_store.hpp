// A save to any store, for the features that are built on one.
#pragma once

#include "save/save.hpp"
#include "statedict/store.hpp"

namespace statedict::detail {

SaveReport save(const StorePath& place, const Field& model, const SaveOptions& options,
                const SaveExtras& extras);

}  // namespace statedict::detail
