#include "llama/steps.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "llama/models.hpp"

namespace statedict::detail {
namespace {

template <class Run>
void with_way_out(std::string_view cure, const Run& run) {
  try {
    run();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported && error.kind() != ErrorKind::mismatch &&
        error.kind() != ErrorKind::not_found)
      throw;
    fail(error.kind(), "{}. {}", error.what(), cure);
  }
}

}  // namespace

Transform family_step(const SaveOptions& options, bool is_folder, const ModelInfo* config_from) {
  const bool is_gguf = options.format == Format::gguf;
  if (!is_gguf && !is_folder)
    fail(ErrorKind::invalid_argument, "family (--family) is for a .gguf file or a model's folder");
  // What the user has set comes after what the family gives.
  std::vector<Transform> settings;
  std::ranges::copy_if(options.transforms, std::back_inserter(settings), [](const Transform& one) {
    return Rule::of(one).verb == "set_metadata" || Rule::of(one).verb == "metadata_from";
  });
  const bool has_own_keys = options.metadata.contains("general.architecture");
  const auto run = [=, family = options.family](Draft& draft, const RuleContext& context) {
    if (is_gguf && config_from != nullptr) draft.edit_model().take_home(*config_from);
    const bool converts = !is_gguf         ? has_llama_cpp_names(draft)
                          : family.empty() ? !has_own_keys && is_transformers_model(draft)
                                           : !has_llama_cpp_names(draft);
    if (!converts) return;
    with_way_out("--family none writes the tensors as they are",
                 [&] { (is_gguf ? to_llama_cpp : from_llama_cpp)(draft, family, context); });
    for (const Transform& setting : settings) Rule::of(setting).rewrite(draft, context);
  };
  return Rule::rewriting("family", options.family, run);
}

Checkpoint with_recovered_names(const Checkpoint& opened) {
  Draft draft(opened);
  if (!has_llama_cpp_names(draft)) return opened;
  RuleResults results;
  with_way_out("Without recover_names (--recover-names) it opens as it is",
               [&] { from_llama_cpp(draft, "", {results}); });
  return draft.finish();
}

}  // namespace statedict::detail
