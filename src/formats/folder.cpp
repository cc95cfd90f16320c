#include "formats/folder.hpp"

#include <simdjson.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/read.hpp"
#include "formats/folder_choice.hpp"
#include "formats/json.hpp"
#include "formats/json_tree.hpp"
#include "formats/quantized/dequantize.hpp"
#include "formats/shard_names.hpp"
#include "formats/sharded.hpp"
#include "formats/table.hpp"
#include "io/commit_journal.hpp"
#include "io/sources.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kPipelineIndex = "model_index.json";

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
  const SourcePtr source = context.open_file(folder, name);
  if (name == ".metadata" || name == "data.pkl") {
    if (const Value* const root = try_folder_formats(folder, context)) return root;
  }
  const Value* const sharded = read_sharded(*source, folder, context);
  const Value* const root =
      sharded != nullptr ? sharded : read_source(source, context, {&folder, name});
  refuse_distributed_slices(name, context.tree);
  note_rank_piece(*root, context.tree);
  const Value* const model = dequantize_model(root, &folder, context);
  context.homes.push_back({model, folder, name, is_model_folder});
  return model;
}

// A file of settings. An index, or a checkpoint under such a name, is none.
const Value* try_read_settings(const Folder& folder, const std::string& name,
                               OpenContext& context) {
  if (!lower_case(name).ends_with(".json") || looks_like_index(name)) return nullptr;
  const SourcePtr source = folder.open(name);
  const std::string head =
      plain_json(read_string(*source, 0, std::min(source->size(), kHeadBytes) / 2 * 2));
  if ((!head.starts_with('{') && !head.starts_with('[')) || head.find('\0') != std::string::npos)
    return nullptr;
  const Value* const root = read_json_tree(*source, context.tree);
  if (find_item(root, "weight_map") != nullptr) return nullptr;
  context.tree.format = "json";
  context.open_file(folder, name);
  return root;
}

const Value* read_choice(const Folder& folder, const FolderChoice& choice, OpenContext& context) {
  if (choice.candidates.size() != 1) fail_choice(folder, choice);
  for (const std::string& note : choice.notes) context.tree.add_note(note);
  try {
    return read_file(folder, choice.candidates[0], true, context);
  } catch (const Error& error) {
    rethrow_in(printable(choice.candidates[0]), error);
  }
}

// The keys of a pipeline's index, which name its components' folders.
std::vector<std::string> component_names(const Folder& folder, OpenContext& context) {
  const std::string json =
      read_json_text(*context.open_file(folder, kPipelineIndex), context.tree.limits);
  simdjson::dom::parser parser;
  simdjson::dom::object components;
  if (const auto error = parser.parse(json).get(components)) {
    fail(ErrorKind::corrupt, "{} is damaged: {}", kPipelineIndex, simdjson::error_message(error));
  }
  std::vector<std::string> names;
  for (const auto component : components) names.emplace_back(component.key);
  std::ranges::sort(names);
  return names;
}

// A subtree for each component that has weights. Null unless `folder` is a diffusers pipeline.
const Value* try_pipeline(const Folder& folder, const FolderChoice& loose, OpenContext& context) {
  if (!folder.has(kPipelineIndex)) return nullptr;
  Tree& tree = context.tree;
  if (loose.candidates.size() == 1) {
    tree.add_note(
        "the folder's one file is read, and not the components of its pipeline; open "
        "those by their folders");
    return nullptr;
  }
  const std::vector<std::string> listed = component_names(folder, context);
  std::vector<std::string> others = loose.candidates;
  Dict components;
  for (const std::string& name : folder.list()) {
    if (!folder.has_folder(name)) continue;
    try {
      const FolderChoice choice = choose_in_folder(folder.folder(name));
      if (choice.candidates.empty() && choice.orphans.empty()) continue;
      if (!std::ranges::binary_search(listed, name)) {
        others.push_back(name);
        continue;
      }
      components.items.emplace_back(tree.add(name),
                                    read_choice(folder.folder(name), choice, context));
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

const Value* read_folder(const Folder& given, OpenContext& context) {
  const Folder folder = last_committed(given);
  const auto at_home = [&](const Value* root) {
    return context.homes.emplace_back(Home{root, folder, {}, true}).root;
  };
  if (const Value* const root = try_folder_formats(folder, context)) return root;
  const FolderChoice choice = choose_in_folder(folder);
  if (const Value* const root = try_pipeline(folder, choice, context)) return root;
  // A model that was gathered into one file comes before the ranks' pieces beside it.
  if (choice.candidates.size() != 1 || choice.candidates[0].find("rank") != std::string::npos) {
    for (const auto read : {read_zero, read_rank_files}) {
      if (const Value* const root = read(folder, context)) return at_home(root);
    }
  } else if (may_be_rank_file(choice.candidates[0])) {
    if (const Value* const root = read_rank_files(folder, context)) return at_home(root);
  }
  const bool has_nothing = choice.candidates.empty() && choice.orphans.empty();
  return read_choice(folder, has_nothing ? choose_among_newer_formats(folder) : choice, context);
}

}  // namespace

const Value* read_named(const Folder& given, const std::string& name, OpenContext& context) {
  const bool is_usual = has_usual_name(name);
  const Folder folder = is_usual ? last_committed(given) : given;
  const Store::Kind kind = folder.kind_of(name);
  if (kind == Store::Kind::folder) return read_folder(folder.folder(name), context);
  if (kind == Store::Kind::file) {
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

const Value* try_read_whole_folder(const Folder& folder, OpenContext& context) {
  if (const Value* const root = try_folder_formats(folder, context)) return root;
  const FolderChoice choice = choose_in_folder(folder);
  if (choice.candidates.size() != 1) return try_pipeline(folder, choice, context);
  const std::string& chosen = choice.candidates[0];
  const bool is_index = looks_like_index(chosen) && !shards_named_by(*folder.open(chosen)).empty();
  return is_index ? read_choice(folder, choice, context) : nullptr;
}

}  // namespace statedict::detail
