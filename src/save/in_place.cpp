#include "save/in_place.hpp"

#include "base/fail.hpp"
#include "formats/shard_names.hpp"
#include "hf/model_info.hpp"
#include "steps/rules.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

void expect_source_survives(const Checkpoint& plain, const Folder& out, const std::string& file,
                            bool is_folder, bool drops) {
  const Tree& tree = *Internal::subtree(plain).tree;
  if (!tree.model || !tree.model->home) return;
  const ModelInfo& model = *tree.model;
  const bool loses = drops || !model.is_whole;
  const bool outdates_config = !is_folder && model.owns_home &&
                               ((model.is_dequantized && !model.quantizations.empty()) ||
                                model.is_untied || model.vocabulary);
  if (!loses && !outdates_config) return;
  const bool has_its_name =
      (is_folder && model.owns_home) || file_of_index(model.file).value_or(model.file) == file;
  const bool is_source =
      (has_its_name && model.home->is_same_place(out)) ||
      (!model.file.empty() && !file.empty() && model.home->is_same_place(out, model.file, file));
  if (is_source && loses) {
    fail(ErrorKind::invalid_argument,
         "it is the source, which has more than would be written, such as Python objects, unlisted "
         "tensors or metadata; "
         "save to another path, and read the notes");
  }
  if (is_source && model.config())
    fail(ErrorKind::invalid_argument,
         "the config.json beside it would no longer be true; save to its folder, which changes "
         "both");
}

void expect_base_survives(const Checkpoint& base, const Folder& out, const std::string& file) {
  const std::shared_ptr<const ModelInfo>& model = Internal::subtree(base).tree->model;
  if (model && model->home && !model->file.empty() &&
      model->home->is_same_place(out, model->file, file)) {
    fail(ErrorKind::invalid_argument,
         "it is the base, without which the delta would not open; save to another path");
  }
}

std::string conversion_in_place(const Checkpoint& plain, const Folder& out,
                                const SaveOptions& options) {
  const std::shared_ptr<const ModelInfo>& model = Internal::subtree(plain).tree->model;
  if (!model || !model->home || !model->owns_home || !model->home->is_same_place(out)) return {};
  std::string text =
      fmt::format("convert {} {}", options.precision ? to_string(*options.precision) : "",
                  options.max_shard_size);
  for (const Transform& step : options.transforms)
    text += fmt::format("\n{} {}", Rule::of(step).verb, Rule::of(step).text());
  for (const auto& [pattern, replacement] : options.remap)
    text += fmt::format("\nremap {} {}", pattern, replacement);
  for (const Strings* const patterns : {&options.include, &options.exclude}) {
    for (const std::string& pattern : *patterns) text += "\nfilter " + pattern;
  }
  for (const Folder& adapter : model->adapters) text += "\nadapter " + adapter.location();
  return text;
}

}  // namespace statedict::detail
