#include "hf/resolve_read.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/delta/channel_index.hpp"
#include "formats/distributed/read.hpp"
#include "formats/json_tree.hpp"
#include "formats/shard_names.hpp"
#include "formats/sharded.hpp"
#include "formats/table.hpp"
#include "hf/model_files.hpp"
#include "hf/resolve.hpp"
#include "io/commit_journal.hpp"

namespace statedict::detail {
namespace {

const Value* try_folder_formats(const Folder& folder, OpenContext& context) {
  for (const FormatRow& format : format_table()) {
    const Value* const root = format.read_folder ? format.read_folder(folder, context) : nullptr;
    if (root == nullptr) continue;
    context.tree.format = format.name;
    context.homes.push_back({root, folder, {}, true});
    return root;
  }
  return nullptr;
}

const Value* read_file(const Folder& folder, const std::string& name, bool is_model_folder,
                       OpenContext& context) {
  refuse_distributed_part(name);
  // A web server lists no folders, so there a channel is named by its index.
  if (name == kChannelIndexName && folder.has(name)) {
    context.tree.format = "channel";
    return read_channel(folder, context);
  }
  const SourcePtr source = context.open_file(folder, name);
  if (name == ".metadata" || name == "data.pkl") {
    if (const Value* const root = try_folder_formats(folder, context)) return root;
  }
  const Value* const sharded = read_sharded(*source, folder, context);
  const Value* const root =
      sharded != nullptr ? sharded : read_source(source, context, {&folder, name});
  refuse_distributed_slices(name, context.tree);
  note_rank_piece(*root, context.tree);
  context.homes.push_back({root, folder, name, is_model_folder});
  return root;
}

// A file of settings. An index, or a checkpoint under such a name, is none.
const Value* try_read_settings(const Folder& folder, const std::string& name,
                               OpenContext& context) {
  if (!lower_case(name).ends_with(".json") || looks_like_index(name)) return nullptr;
  const SourcePtr source = folder.open(name);
  if (json_opener(*source) == 0) return nullptr;
  const Value* const root = read_json_tree(*source, context.tree);
  if (find_item(root, "weight_map") != nullptr) return nullptr;
  context.tree.format = "json";
  context.open_file(folder, name);
  return root;
}

const Value* read_choice(const Folder& folder, const FolderChoice& choice, OpenContext& context) {
  if (choice.candidates.size() != 1) fail_choice(folder, choice, context.tree.limits);
  for (const std::string& note : choice.notes) context.tree.add_note(note);
  try {
    return read_file(folder, choice.candidates[0], true, context);
  } catch (const Error& error) {
    rethrow_in(printable(choice.candidates[0]), error);
  }
}

// The keys of a pipeline's index, which name its components' folders.
std::vector<std::string> component_names(const Folder& folder, OpenContext& context) {
  Tree index;
  index.limits = context.tree.limits;
  std::vector<std::string> names;
  try {
    const auto* components =
        read_json_tree(*context.open_file(folder, kComponentsFile), index)->get<Dict>();
    if (components == nullptr) fail(ErrorKind::corrupt, "it holds no JSON object");
    for (const Dict::Item& item : components->items) names.emplace_back(*item.first->get<String>());
  } catch (const Error& error) {
    rethrow_in(kComponentsFile, error);
  }
  std::ranges::sort(names);
  return names;
}

// A subtree for each component that has weights. Null unless `folder` is a diffusers pipeline.
const Value* try_pipeline(const Folder& folder, const FolderChoice& loose, OpenContext& context) {
  if (!folder.has(kComponentsFile)) return nullptr;
  Tree& tree = context.tree;
  const std::vector<std::string> listed = component_names(folder, context);
  std::vector<std::string> others = loose.candidates;
  Dict components;
  for (const std::string& name : folder.list()) {
    if (!folder.has_folder(name)) continue;
    try {
      const FolderChoice choice = resolve_folder(last_committed(folder.folder(name)), tree.limits);
      if (choice.is_empty()) continue;
      if (!std::ranges::binary_search(listed, name)) {
        others.push_back(name);
        continue;
      }
      components.items.emplace_back(
          tree.add(name), read_choice(last_committed(folder.folder(name)), choice, context));
    } catch (const Error& error) {
      rethrow_in(printable(name), error);
    }
  }
  if (components.items.empty()) return nullptr;
  if (!others.empty()) {
    tree.add_note("these are no components of the pipeline, and open by their own names: " +
                  list_text(others));
  }
  tree.drop_repeated_metadata();
  return context.homes.emplace_back(Home{tree.add(std::move(components)), folder, {}, true}).root;
}

const Value* read_folder(const Folder& given, OpenContext& context, bool may_descend = true) {
  const Folder folder = last_committed(given);
  const auto at_home = [&](const Value* root) {
    return context.homes.emplace_back(Home{root, folder, {}, true}).root;
  };
  if (const Value* const root = try_folder_formats(folder, context)) return root;
  const FolderChoice choice = resolve_folder(folder, context.tree.limits);
  if (const Value* const root = try_pipeline(folder, choice, context)) return root;
  // A model that was gathered into one file comes before the ranks' pieces beside it.
  if (choice.candidates.size() != 1 || choice.candidates[0].find("rank") != std::string::npos) {
    for (const auto read : {read_zero, read_rank_files}) {
      if (const Value* const root = read(folder, context)) return at_home(root);
    }
  } else if (may_be_rank_file(choice.candidates[0])) {
    if (const Value* const root = read_rank_files(folder, context)) return at_home(root);
  }
  const std::string inner = may_descend && choice.is_empty() ? only_trainer_folder(folder) : "";
  if (inner.empty()) return read_choice(folder, choice, context);
  try {
    return read_folder(folder.folder(inner), context, false);
  } catch (const Error& error) {
    rethrow_in(printable(inner), error);
  }
}

// Null unless all of `folder` is one checkpoint of several files.
const Value* try_read_whole_folder(const Folder& given, OpenContext& context) {
  const Folder folder = last_committed(given);
  if (const Value* const root = try_folder_formats(folder, context)) return root;
  const FolderChoice choice = resolve_folder(folder, context.tree.limits);
  if (const Value* const root = try_pipeline(folder, choice, context)) return root;
  return choice.is_whole ? read_choice(folder, choice, context) : nullptr;
}

}  // namespace

const Value* read_named(const Folder& given, const std::string& name, OpenContext& context) {
  const bool is_usual = has_usual_name(name);
  const Folder folder = is_usual ? last_committed(given) : given;
  const FileKind kind = folder.kind_of(name);
  if (kind == FileKind::folder) return read_folder(folder.folder(name), context);
  if (kind == FileKind::file) {
    const Value* const settings = try_read_settings(folder, name, context);
    return settings != nullptr ? settings : read_file(folder, name, is_usual, context);
  }
  std::vector<std::string> indexes = index_names(file_of_index(name).value_or(name));
  std::erase_if(indexes, [&](const std::string& index) { return !folder.has(index); });
  // Of two spellings, ours of format version 1 is the newer save: any later one removes it.
  if (indexes.size() > 1) {
    context.tree.add_note(fmt::format("{} is read, but transformers reads {}; save it again",
                                      printable(indexes.back()), printable(indexes.front())));
  }
  return read_file(folder, indexes.empty() ? name : indexes.back(), is_usual, context);
}

void read_folders_in_archive(ArchiveFolders& archive, OpenContext& context) {
  std::set<std::string, std::less<>> models;
  for (const Folder& folder : archive.folders()) {
    const std::string path = folder.path_of({});
    for (std::string_view up = path; !up.empty() && !models.empty(); up = folder_name(up)) {
      if (is_side_folder(file_name(up)) && models.contains(folder_name(up)))
        archive.pass_over(folder);
    }
    if (archive.is_settled(folder)) continue;
    if (archive.take(folder, {}, [&] { return try_read_whole_folder(folder, context); })) {
      models.insert(path);
      continue;
    }
    // A folder of several models gives each index a subtree, as it does each file.
    for (const std::string& index : folder.list()) {
      const std::optional<std::string> file = file_of_index(index);
      if (!file || folder.has(*file) || shards_named_by(*folder.open(index)).empty()) continue;
      archive.take(folder, *file, [&] { return read_named(folder, index, context); });
    }
  }
}

}  // namespace statedict::detail
