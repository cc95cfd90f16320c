// Reads a delta: a safetensors file of byte streams, which with its base gives a checkpoint.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

bool is_delta(std::string_view head);

/// Its base is that of the context's options.
const Value* read_delta(const Candidate& file, OpenContext& context);

struct DeltaBase {
  /// Nullopt if none was given. It is called only for a delta that needs one.
  std::function<std::optional<Checkpoint>()> open = {};
  /// Whether its tensors lie in a subscriber's model, so that only their hashes are of use.
  bool is_in_model = false;
  /// For a chain that starts in a model: another way to the result's tensors.
  std::function<TensorPtr(const std::string& name)> detour = {};
};

/// Opens one of a chain of deltas, whose result must have that digest. Errors name the file.
Checkpoint open_delta(const SourcePtr& file, const DeltaBase& base, std::string_view digest,
                      const OpenOptions& options);

/// The size of all its tensors, which a delta on it may expand to as if it stored them.
std::uint64_t tensor_bytes_of(const Checkpoint& checkpoint);

}  // namespace statedict::detail
