// Saves a diffusers pipeline, whose folder has a model's folder for each component.
#pragma once

#include "io/destination.hpp"
#include "statedict/save.hpp"

namespace statedict::detail {

/// Whether the checkpoint is all the components of the pipeline that it was opened from.
bool is_pipeline(const Checkpoint& plain);

/// A component of a pipeline as the model of its own folder. Anything else stays as it is.
Checkpoint as_component(const Checkpoint& plain, const std::string& name);

/// `plain` has been through the steps. Each component is committed by itself, and the index last.
SaveReport save_pipeline(Output& output, const std::string& folder, const Checkpoint& plain,
                         const SaveOptions& options);

}  // namespace statedict::detail
