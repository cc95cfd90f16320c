// Plans a folder that Hugging Face's `from_pretrained` loads: the weights, and the files beside
// them.
#pragma once

#include <string>
#include <vector>

#include "io/store.hpp"
#include "statedict/save.hpp"

namespace statedict::detail {

struct SideFile {
  std::string name;  ///< It may lie in a subfolder.
  SourcePtr source;
};

struct ModelFolder {
  std::string file;  ///< The name of the weights.
  Checkpoint weights;
  std::vector<SideFile> side_files = {};
};

/// `plain` is what `prepare_save` made of `model`. `out` is the folder as it is before the save.
ModelFolder plan_model_folder(const Field& model, const Checkpoint& plain, const Folder& out,
                              const SaveOptions& options, std::vector<std::string>& notes);

}  // namespace statedict::detail
