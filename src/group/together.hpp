// Loads and saves as parts of a larger collective operation, which `errors` is running.
#pragma once

#include "group/collective_errors.hpp"
#include "model/fields.hpp"

namespace statedict::detail {

/// The key under which a checkpoint has, by rank and name, the values that are a rank's own.
inline constexpr const char* kRanksKey = "statedict_ranks";

/// No rank's model changes unless every rank's checks pass, and its `before_writing` returns.
LoadReport load_among(CollectiveErrors& errors, const Field& model, const Checkpoint& source,
                      const LoadOptions& options, const std::function<void()>& before_writing = {});

/// What a save does with a value that is whole on every rank, and differs among them.
enum class Differing { refused, kept };

SaveReport save_among(CollectiveErrors& errors, const StorePath& folder, const Field& model,
                      const SaveOptions& options, Differing differing,
                      const std::vector<Owners>& owners = {});

/// A checkpoint with the values that were kept for that rank in their places.
Checkpoint as_seen_by(int rank, const Checkpoint& checkpoint);

}  // namespace statedict::detail
