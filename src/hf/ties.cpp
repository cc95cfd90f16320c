#include "hf/ties.hpp"

#include <algorithm>

#include "hf/conventions.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

bool have_equal_bytes(const Entry& a, const Entry& b, const TransferOptions& options) {
  if (are_tied(*Internal::tensor(a), *Internal::tensor(b))) return true;
  if (a.dtype() != b.dtype()) return false;
  struct Differs {};
  Transfer transfer(options);
  transfer.stream_pair(a.name(), Internal::tensor(a), Internal::tensor(b),
                       [](const Chunk& x, const Chunk& y) {
                         if (!std::ranges::equal(x.bytes, y.bytes)) throw Differs{};
                       });
  try {
    transfer.run();
  } catch (const Differs&) {
    return false;
  }
  return true;
}

}  // namespace

std::vector<std::string> follow_ties(const Checkpoint& weights, ModelConfig& config,
                                     const TransferOptions& options) {
  const std::optional<bool> ties = config.ties_embeddings();
  if (ties == false) return {};
  std::vector<const Entry*> embeddings;
  std::vector<const Entry*> heads;
  for (const Entry& entry : weights.entries()) {
    if (entry.shape().size() != 2) continue;
    if (names_word_embedding(entry.name())) embeddings.push_back(&entry);
    if (names_output_layer(entry.name())) heads.push_back(&entry);
  }
  // Each of a diffusion model's many blocks has a "proj_out", and no model has so many embeddings.
  constexpr std::size_t kMostEmbeddings = 16;
  embeddings.resize(std::min(embeddings.size(), kMostEmbeddings));

  std::vector<std::string> copies;
  for (const Entry* const head : heads) {
    const auto fits = [&](const Entry* embedding) { return embedding->shape() == head->shape(); };
    const auto equals = [&](const Entry* embedding) {
      return fits(embedding) && have_equal_bytes(*head, *embedding, options);
    };
    if (std::ranges::any_of(embeddings, equals)) {
      copies.push_back(head->name());
    } else if (std::ranges::any_of(embeddings, fits)) {
      // transformers itself saves a T5 with a head of its own as tied, and reads it rightly.
      if (config.find("relative_attention_num_buckets") == nullptr) config.untie_embeddings();
      return {};
    }
  }
  // An encoder and a decoder share one embedding, which is stored under a name of its own.
  const auto is_common = [](const Entry* one) {
    return ('.' + one->name()).ends_with(".shared.weight");
  };
  const auto common = std::ranges::find_if(embeddings, is_common);
  for (const Entry* const one : embeddings) {
    if (common != embeddings.end() && one->name().ends_with("coder.embed_tokens.weight") &&
        one->shape() == (*common)->shape() && have_equal_bytes(*one, **common, options)) {
      copies.push_back(one->name());
    }
  }
  return ties ? copies : std::vector<std::string>();
}

}  // namespace statedict::detail
