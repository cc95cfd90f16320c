// The files that a model has beside its weights. They are chosen by a list of what models have,
// since a list of what to leave out would miss some key, log or script.
#pragma once

#include <string>
#include <vector>

#include "io/store.hpp"

namespace statedict::detail {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kComponentsFile = "model_index.json";
inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";

/// Its configs, tokenizer, licence, the code that its configs name, and the further modules of a
/// Sentence Transformers model. Some lie in subfolders.
std::vector<std::string> model_files_in(const Folder& folder);

/// The vocabulary, its settings and the chat templates.
bool is_tokenizer_file(std::string_view name);
bool is_vocabulary_file(std::string_view name);
bool is_sentencepiece_file(std::string_view name);
/// The settings for generating, and for preparing images and sound.
bool is_processing_file(std::string_view name);
/// What Sentence Transformers puts around the model, with the weights of its further modules.
bool is_sentence_module_file(std::string_view name);
/// A quantizer's own settings.
bool is_quantization_file(std::string_view name);

}  // namespace statedict::detail
