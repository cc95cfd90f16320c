// Turns a draft of a Hugging Face model into one of a llama.cpp model, and back.
#pragma once

#include <array>

#include "llama/translation.hpp"
#include "steps/rules.hpp"

namespace statedict::detail {

inline constexpr std::string_view kEmbeddingName = "token_embd.weight";
inline constexpr std::string_view kOutputName = "output.weight";
/// A file has it if an importance matrix has weighed its errors.
inline constexpr std::string_view kImportanceKey = "quantize.imatrix.entries_count";
/// Our keys: a user's own family, and after the second the name of one of the source's files.
inline constexpr std::string_view kFamilyKey = "statedict.family";
inline constexpr std::string_view kFileKeys = "statedict.files.";

/// The small files that a family's formulas see, and that travel under those keys.
inline constexpr auto kKeptFiles = std::to_array<std::string_view>(
    {"tokenizer_config.json", "generation_config.json", "modules.json", "1_Pooling/config.json",
     "sentence_bert_config.json", "config_sentence_transformers.json"});

/// Whether it has an architecture and llama.cpp's names.
bool has_llama_cpp_names(const Draft& draft);
/// Whether it has a transformers config, and nothing of a llama.cpp model.
bool is_transformers_model(const Draft& draft);

/// `family` is empty for that of the model's config. Throws unless llama.cpp would compute the
/// same.
void to_llama_cpp(Draft& draft, const std::string& family, const RuleContext& context);

/// Gives the source the names and the layout of the `file`, also if tensors are missing or left
/// over, and compares all but the tensors.
std::vector<Disagreement> align_with_llama_cpp(Draft& source, const Tree& file);

/// Gives it transformers' names, config and tokenizer. Blocks stay wherever rows stay whole.
void from_llama_cpp(Draft& draft, const std::string& family, const RuleContext& context);

/// Runs steps of which some may find nothing to do.
void run_family_steps(Draft& draft, const Recipe& recipe, const RuleContext& context);
/// Throws `ErrorKind::mismatch` unless both lists are empty.
void expect_exact_tensors(const Family& family, std::span<const std::string> missing,
                          std::span<const std::string> left_over);

}  // namespace statedict::detail
