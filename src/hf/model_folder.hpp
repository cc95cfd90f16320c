// Plans a folder that `from_pretrained` loads as one model, and that holds nothing of another.
#pragma once

#include <string>
#include <vector>

#include "hf/model_info.hpp"
#include "io/destination.hpp"
#include "statedict/save.hpp"

namespace statedict::detail {

struct ModelFolder {
  std::string file;  ///< The name of the weights.
  Checkpoint weights;
  SideFiles side = {};
};

using OpenInFolder = Checkpoint (*)(const Folder& folder, const std::string& name);

/// `plain` is what `prepare_save` made of the model. `out` is the folder as it is before the save.
/// `config_from` is the model whose config and files it gets in place of its own, or null.
ModelFolder plan_model_folder(const Checkpoint& plain, const Folder& out,
                              const ModelInfo* config_from, const SaveOptions& options,
                              OpenInFolder open, std::vector<std::string>& notes);

}  // namespace statedict::detail
