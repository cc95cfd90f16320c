// What transformers' classes call their word embeddings. No checkpoint says which tensor that is.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace statedict::detail {

inline bool names_word_embedding(std::string_view name) {
  constexpr std::string_view kWeight = ".weight";
  constexpr auto kModules = std::to_array<std::string_view>(
      {"embed_tokens", "wte", "word_embeddings", "shared", "embeddings", "tok_embeddings"});
  if (!name.ends_with(kWeight)) return false;
  name.remove_suffix(kWeight.size());
  return std::ranges::count(kModules, name.substr(name.rfind('.') + 1)) > 0;
}

}  // namespace statedict::detail
