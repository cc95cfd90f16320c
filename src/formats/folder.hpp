// Finds the checkpoint in a folder, among configs, tokenizers and a trainer's files.
#pragma once

#include <filesystem>

namespace statedict::detail {

/// The index or the model file. Where Hugging Face's names give a choice, safetensors comes first;
/// any other choice is an error that lists the files.
std::filesystem::path find_checkpoint(const std::filesystem::path& folder);

}  // namespace statedict::detail
