// Plans a save: it takes a model through the same steps as a load, and leaves only plain data.
#pragma once

#include <string>
#include <vector>

#include "plan/items.hpp"
#include "statedict/save.hpp"

namespace statedict::detail {

/// A precision spares these: step 1001 is 1000 in bfloat16, and step 70000 infinite in float16.
bool is_step_counter(const Item& item);

/// What `options` make of `model`, without objects or cycles, ready for formats/write.hpp. It
/// points into the model. Adds to `notes` what was changed on the way.
Checkpoint prepare_save(const Field& model, const SaveOptions& options,
                        std::vector<std::string>& notes);

}  // namespace statedict::detail
