// Finds the checkpoint in a folder, among configs, tokenizers and a trainer's files.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace statedict::detail {

/// The index or the model file. Where Hugging Face's names give a choice, safetensors comes first;
/// any other choice is an error that lists the files.
std::filesystem::path find_checkpoint(const std::filesystem::path& folder);

/// The names in `folder` that are not hidden, sorted.
std::vector<std::string> list_folder(const std::filesystem::path& folder);

/// The file that an index names. Throws `ErrorKind::corrupt` if the name leads out of `folder`.
/// Symbolic links are followed, because Hugging Face's cache is made of them.
std::filesystem::path path_within(const std::filesystem::path& folder, std::string_view name);

}  // namespace statedict::detail
