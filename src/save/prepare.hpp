// Plans a save: it takes a model through the same steps as a load, and leaves only plain data.
#pragma once

#include <string>
#include <vector>

#include "items/items.hpp"
#include "model/fields.hpp"
#include "statedict/save.hpp"

namespace statedict::detail {

using ShardAxes = std::map<std::string, std::size_t>;

struct ModelInfo;

/// What a save knows of its target beyond the format.
struct ModelTarget {
  bool is_folder = false;  ///< A Hugging Face one.
  const ModelInfo* config_from = nullptr;
};

/// The structs of each type that the transforms select by, named as below `top_level_key`.
std::vector<Owners> owners_for(const Field& model, const SaveOptions& options);

/// What `options` make of `model`, without objects or cycles, ready for formats/write.hpp. It
/// points into the model. Adds to `notes` what was changed on the way. `owners`, if any, stand in
/// for the model's own. With `shard_axes`, the model holds shards, and that is told which they are.
Checkpoint prepare_save(const Field& model, const SaveOptions& options,
                        std::vector<std::string>& notes, const std::vector<Owners>& owners = {},
                        ShardAxes* shard_axes = nullptr, const ModelTarget& target = {});

}  // namespace statedict::detail
