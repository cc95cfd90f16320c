#include "hf/conventions.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "tensor/dtype.hpp"

namespace statedict::detail {
namespace {

using Endings = std::initializer_list<std::string_view>;

// Whether its last whole segments are one of the `endings`.
bool ends_in(std::string_view name, Endings endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) {
    return name.ends_with(ending) &&
           (name.size() == ending.size() || name[name.size() - ending.size() - 1] == '.');
  });
}

bool is_weight_of(std::string_view name, Endings modules) {
  constexpr std::string_view kWeight = ".weight";
  return name.ends_with(kWeight) && ends_in(name.substr(0, name.size() - kWeight.size()), modules);
}

}  // namespace

bool names_word_embedding(std::string_view name) {
  return is_weight_of(name, {"embed_tokens", "wte", "word_embeddings", "shared", "embeddings",
                             "tok_embeddings", "embed_in", "word_embedding", "tokens_embed"});
}

bool names_output_layer(std::string_view name) {
  return is_weight_of(name, {"lm_head", "lm_head.decoder", "predictions.decoder", "proj_out",
                             "output_projection", "vocab_projector", "generator_lm_head"});
}

bool names_part_of_vocabulary(std::string_view name) {
  const std::string_view module = name.substr(0, name.rfind('.'));
  return names_word_embedding(name) || names_output_layer(std::string(module) + ".weight") ||
         ends_in(module, {"predictions", "embed_out", "decoder", "output", "head"});
}

bool names_router_bias(std::string_view name) {
  return ends_in(name, {"e_score_correction_bias", "expert_bias", "expert_biases", "ffn.gate.bias",
                        "exp_probs_b.bias"});
}

bool names_optimizer_state(std::string_view name) {
  if (name.substr(name.rfind('.') + 1).starts_with("exp_avg") ||
      ends_in(name, {"max_exp_avg_sq", "momentum_buffer", "square_avg", "acc_delta", "grad_avg",
                     "exp_inf", "mu_product"})) {
    return true;
  }
  // Any optimizer's `state_dict()` has "state", and then a parameter's number or name.
  std::string_view outer;
  std::string_view before;
  for (std::size_t dot = 0; (dot = name.find('.')) != std::string_view::npos;
       name.remove_prefix(dot + 1)) {
    const std::string_view segment = name.substr(0, dot);
    if (segment == "opt_state" ||
        (before == "state" && (parse_index(segment) || outer.starts_with("optim"))))
      return true;
    outer = std::exchange(before, segment);
  }
  return false;
}

Dims word_embedding_shape(const Items& items) {
  for (const Item& item : items) {
    if (item.selected && item.tensor && names_word_embedding(item.name) &&
        item.tensor->shape.size() == 2)
      return item.tensor->shape;
  }
  return {};
}

std::optional<DType> usual_dtype(const Items& items) {
  std::array<double, kDTypeCount> counts{};
  for (const Item& item : items) {
    if (item.selected && item.tensor && is_floating(item.tensor->dtype) &&
        element_size(item.tensor->dtype) > 1)
      counts[static_cast<std::size_t>(item.tensor->dtype)] +=
          static_cast<double>(item.tensor->numel());
  }
  const auto* const most = std::ranges::max_element(counts);
  return *most > 0 ? std::optional(static_cast<DType>(most - counts.data())) : std::nullopt;
}

}  // namespace statedict::detail
