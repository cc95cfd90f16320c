#include "llama/models.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/model_info.hpp"
#include "steps/driver.hpp"
#include "steps/metadata.hpp"

namespace statedict::detail {

bool has_llama_cpp_names(const Draft& draft) {
  return draft.tree().typed_metadata && is_llama_cpp_model(draft.tree()) &&
         std::ranges::count(draft.items, kEmbeddingName, &Item::name) > 0;
}

bool is_transformers_model(const Draft& draft) {
  if (!draft.tree().model || is_llama_cpp_model(draft.tree()) ||
      std::ranges::count(draft.items, kEmbeddingName, &Item::name) > 0)
    return false;
  const std::optional<ModelConfig> config = draft.tree().model->config();
  return config && config->find("model_type") != nullptr;
}

void run_family_steps(Draft& draft, const Recipe& recipe, const RuleContext& context) {
  const auto before =
      std::tuple(draft.idle_patterns, draft.idle_rules, std::exchange(draft.last_checks, {}));
  run_steps(draft, recipe.transforms(), {.results = context.results, .transfer = context.transfer});
  std::tie(draft.idle_patterns, draft.idle_rules, draft.last_checks) = before;
}

void expect_exact_tensors(const Family& family, std::span<const std::string> missing,
                          std::span<const std::string> left_over) {
  const std::string name = printable(family.text("name"));
  if (!left_over.empty()) {
    fail(ErrorKind::mismatch, "the family {} has no place for {}; {}", name, list_text(left_over),
         missing.empty() ? "exclude what the model does not need (--exclude)"
                         : "it lacks " + list_text(missing, 2) + ", so rename them (--remap)");
  }
  if (!missing.empty())
    fail(ErrorKind::mismatch, "this model of the family {} lacks {}", name, list_text(missing));
}

}  // namespace statedict::detail
