// Sees a model as a checkpoint, without copying its tensors.
#pragma once

#include "model/fields.hpp"
#include "statedict/checkpoint.hpp"

namespace statedict::detail {

/// The result points into the model, which must stay alive and unchanged while it is used. Layouts
/// are undone, fields in the same memory are tied, and models are flat, like a `state_dict()`.
/// `owners`, if given, collects the structs of its type.
Checkpoint describe(const Field& model, Owners* owners = nullptr);

/// The structs of a type, by their names below `key`.
Owners owners_below(const Field& model, const TypeId& type, const std::string& key);

}  // namespace statedict::detail
