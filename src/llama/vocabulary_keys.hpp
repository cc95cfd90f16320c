// A vocabulary as the keys "tokenizer.*" of a llama.cpp model.
#pragma once

#include <optional>

#include "hf/tokenizer/vocabulary.hpp"
#include "llama/translation.hpp"

namespace statedict::detail {

/// Throws `ErrorKind::unsupported` if llama.cpp would run past the end of a reply.
std::vector<TypedItem> keys_of(const Vocabulary& vocabulary, const Family& family);

/// As llama.cpp understands them. Nullopt if there is no vocabulary.
std::optional<Vocabulary> vocabulary_in(std::span<const TypedItem> keys);

/// Whether llama.cpp ends a reply at this token, whatever the keys say.
bool always_ends_a_reply(std::string_view token);

/// Only what changes the tokens of a text, a chat's prompt, or the end of a reply.
std::vector<Disagreement> compare_vocabularies(const Vocabulary& file, const Vocabulary& source);

/// Empty if the key is absent. Throws `ErrorKind::corrupt` if it is no text.
std::string text_at(std::span<const TypedItem> keys, std::string_view key);
TypedItem text_item(std::string key, std::string_view text);

}  // namespace statedict::detail
