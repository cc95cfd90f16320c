// The steps that a save's and an opening's options stand for.
#pragma once

#include "hf/model_info.hpp"
#include "statedict/save.hpp"

namespace statedict::detail {

/// Makes a llama.cpp model for a GGUF file, and undoes that for a model's folder. It does nothing
/// to what is no such model, unless the options name a family. `config_from` may be null.
Transform family_step(const SaveOptions& options, bool is_folder, const ModelInfo* config_from);

/// A llama.cpp model as transformers has it. Anything else stays as it is.
Checkpoint with_recovered_names(const Checkpoint& opened);

}  // namespace statedict::detail
