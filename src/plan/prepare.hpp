// Plans a save: it takes a model through the same steps as a load, and leaves only plain data.
#pragma once

#include <string>
#include <vector>

#include "statedict/save.hpp"

namespace statedict::detail {

/// What `options` make of `model`, without objects or cycles, ready for formats/write.hpp. It
/// points into the model. Adds to `notes` what was changed on the way.
Checkpoint prepare_save(const Field& model, const SaveOptions& options,
                        std::vector<std::string>& notes);

}  // namespace statedict::detail
