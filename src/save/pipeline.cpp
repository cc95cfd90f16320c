#include "save/pipeline.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "formats/write_files.hpp"
#include "hf/model_files.hpp"
#include "hf/model_info.hpp"
#include "os/paths.hpp"
#include "save/save.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// The files of its schedulers, tokenizers and processors, and its licence.
SideFiles files_without_weights(const ModelInfo& pipeline, const ModelConfig& index) {
  const Folder& home = pipeline.home.value();
  SideFiles side;
  std::vector<std::string> folders = {""};
  for (const Settings& part : index.settings().elements()) {
    if (is_within_folder(part.name()) &&
        std::ranges::count(pipeline.components, part.name()) == 0 && home.has_folder(part.name()))
      folders.emplace_back(part.name());
  }
  for (const std::string& folder : folders) {
    for (const std::string& name : model_files_in(folder.empty() ? home : home.folder(folder)))
      side.files.push_back({Folder::joined(folder, name), home.open(Folder::joined(folder, name))});
  }
  return side;
}

}  // namespace

bool is_pipeline(const Checkpoint& plain) {
  const std::shared_ptr<const ModelInfo>& model = Internal::subtree(plain).tree->model;
  return model && !model->components.empty() &&
         std::ranges::is_permutation(plain.keys(), model->components);
}

Checkpoint as_component(const Checkpoint& plain, const std::string& name) {
  const Subtree& subtree = Internal::subtree(plain);
  const std::shared_ptr<const ModelInfo>& whole = subtree.tree->model;
  if (!whole || std::ranges::count(whole->components, name) == 0) return plain;
  const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
  tree->notes.clear();
  tree->model = std::make_shared<ModelInfo>(ModelInfo{.home = whole->home.value().folder(name),
                                                      .owns_home = true,
                                                      .is_remote = whole->is_remote,
                                                      .is_whole = whole->is_whole,
                                                      .quantizations = whole->quantizations,
                                                      .is_dequantized = whole->is_dequantized});
  return Internal::checkpoint(tree, subtree.root, subtree.path);
}

SaveReport save_pipeline(Output& output, const std::string& folder, const Checkpoint& plain,
                         const SaveOptions& options) {
  const ModelInfo& model = *Internal::subtree(plain).tree->model;
  const Folder& home = model.home.value();
  const Folder out = output.folder(folder);
  if (home.is_same_place(out))
    fail(ErrorKind::invalid_argument,
         "it is the source, and a pipeline's components cannot change together; save to another "
         "folder");
  const std::string index_name(kComponentsFile);
  if (!options.overwrite && out.kind_of("") != FileKind::absent && out.has(index_name))
    fail(ErrorKind::io, "the folder holds a pipeline; set overwrite (--force) to replace it");

  const SaveOptions own{.format = options.format,
                        .max_shard_size = options.max_shard_size,
                        .overwrite = options.overwrite,
                        .durable = options.durable,
                        .verify_checksums = options.verify_checksums,
                        .threads = options.threads,
                        .progress = options.progress,
                        .sequential = options.sequential};
  SaveReport report;
  for (const std::string& name : model.components) {
    const SaveReport part = save_in(output, Folder::joined(folder, name) + '/',
                                    hold(as_component(plain[name], name)), own);
    report.files.insert(report.files.end(), part.files.begin(), part.files.end());
    report.notes.insert(report.notes.end(), part.notes.begin(), part.notes.end());
    for (const auto& [tensor, count] : part.underflowed)
      report.underflowed[name + '.' + tensor] = count;
  }
  const SideFiles::File index{index_name, home.open(index_name)};
  CheckpointNames names = checkpoint_names(index_name);
  names.is_of_model = true;
  const std::unique_ptr<Destination> destination =
      output.destination(folder.ends_with('/') ? folder : folder + '/', names,
                         {.overwrite = options.overwrite,
                          .durable = options.durable,
                          .sequential = options.sequential});
  destination->stage_beside(files_without_weights(model, ModelConfig(index.source)));
  destination->stage(index.source->size(), [&](Sink& sink) { copy_side_file(index, sink); });
  destination->commit_file();
  report.files.push_back(path_from(output.location(Folder::joined(folder, index_name))));
  return report;
}

}  // namespace statedict::detail
