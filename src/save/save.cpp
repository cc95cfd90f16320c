#include "save/save.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/read.hpp"
#include "formats/distributed/write.hpp"
#include "formats/safetensors/seal.hpp"
#include "formats/shard_names.hpp"
#include "formats/table.hpp"
#include "formats/write_files.hpp"
#include "hf/model_files.hpp"
#include "hf/model_folder.hpp"
#include "io/local_destination.hpp"
#include "io/local_store.hpp"
#include "io/own_store.hpp"
#include "load/open.hpp"
#include "os/paths.hpp"
#include "save/background.hpp"
#include "save/in_place.hpp"
#include "save/pipeline.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

namespace fs = std::filesystem;

// A name in an output, in two parts. The file's is empty if the name ends in a slash.
struct OutputName {
  std::string folder;
  std::string file;

  explicit OutputName(const std::string& name)
      : folder(name.substr(0, name.rfind('/') + 1)), file(file_name(name)) {}
  [[nodiscard]] std::string name() const { return folder + file; }
};

// Without shards or a slash, a folder that is named like a file is refused as that file.
bool names_folder(const std::shared_ptr<StoreView>& store, const OutputName& target,
                  const SaveOptions& options) {
  if (target.file.empty()) return true;
  const bool has_extension = format_by_extension(target.file).has_value();
  const bool has_shards = options.max_shard_size > 0;
  return has_shards == has_extension ? Folder(store).has_folder(target.name()) : has_shards;
}

TransferOptions transfer_options(const SaveOptions& options) {
  return {options.verify_checksums, options.threads, options.progress};
}

// The files of one checkpoint, and what they are called.
struct Weights {
  std::vector<Shard> shards;
  CheckpointNames names;
  std::optional<ShardSet> set = {};  // Unless it is that of Hugging Face's shards.
};

Weights lay_out_weights(Format format, const Checkpoint& plain, const std::string& file,
                        const LayoutOptions& layout, std::uint64_t max_shard_size) {
  if (max_shard_size > 0)
    return {lay_out_shards(format, plain, layout, max_shard_size), checkpoint_names(file)};
  if (format != Format::pytorch_distributed)
    return {{{plain, lay_out(format, plain, layout)}}, checkpoint_names(file)};
  const auto items = std::make_shared<DistributedItems>(plain);
  const auto names = [](unsigned attempt) { return std::vector{rank_file_name(0, attempt)}; };
  const auto index = [items](std::span<const std::string> own) { return items->metadata(own); };
  return {{{plain, items->lay_out_alone()}}, distributed_names(), ShardSet{names, index}};
}

SaveReport write_weights(Output& output, const OutputName& target, bool is_folder,
                         const Weights& weights, const SideFiles& side,
                         const SaveOptions& options) {
  DestinationOptions local{.overwrite = options.overwrite,
                           .durable = options.durable,
                           .shards = weights.set ? weights.set->names(0)
                                                 : shard_names(target.file, weights.shards.size()),
                           .while_sending = options.progress,
                           .makes_folder = is_folder || options.max_shard_size > 0,
                           .sequential = options.sequential};

  // While it waits for another save, it repeats its last progress, so that it can be cancelled.
  std::pair<std::uint64_t, std::uint64_t> last;
  TransferOptions transfer = transfer_options(options);
  if (options.progress) {
    transfer.progress = [&](std::uint64_t done, std::uint64_t total) {
      last = {done, total};
      options.progress(done, total);
    };
    local.while_waiting = [&] { options.progress(last.first, last.second); };
  }
  const std::unique_ptr<Destination> destination =
      output.destination(target.folder, weights.names, std::move(local));
  WrittenFiles written =
      write_files(*destination, target.file, weights.shards, transfer, weights.set, side);

  SaveReport report{{}, {}, std::move(written.notes)};
  written.out_of_range.add_to(report);
  for (const std::string& name : written.files)
    report.files.push_back(path_from(output.location(target.folder + name)));
  return report;
}

// The model whose config and files a folder gets. Nullopt if the options name none.
std::optional<ModelInfo> config_source(const SaveOptions& options) {
  ModelInfo model{.owns_home = true};
  std::string name;
  if (const auto* checkpoint = std::get_if<Checkpoint>(&options.config_from)) {
    const Tree& tree = *Internal::subtree(*checkpoint).tree;
    if (tree.model) model = *tree.model;
    name = tree.name;
  } else {
    const auto* path = std::get_if<fs::path>(&options.config_from);
    if (path != nullptr && path->empty()) return std::nullopt;
    if (path != nullptr) expect_local(path_text(*path));
    const Located place =
        locate_in_store(path != nullptr ? folder_store(*path)
                                        : std::get<std::shared_ptr<Store>>(options.config_from));
    model.home = Folder(place.view, file_name(place.name) == kConfigFile
                                        ? std::string(folder_name(place.name))
                                        : place.name);
    name = model.home->location();
  }
  if (!model.config())
    throw Error::no_such_file(
        fmt::format("config_from (--config-from): {} has no {}", shown_path(name), kConfigFile));
  return model;
}

}  // namespace

LayoutOptions layout_options(Format format, const Checkpoint& plain, const SaveOptions& options,
                             std::vector<std::string>& notes) {
  const bool has_metadata =
      format == Format::safetensors || format == Format::gguf || format == Format::delta;
  const Tree& tree = *Internal::subtree(plain).tree;
  if (tree.has_set_metadata && !has_metadata)
    fail(ErrorKind::invalid_argument, "only safetensors, GGUF and deltas have metadata");
  LayoutOptions layout{.base = open_if_given(options.base, {options.verify_checksums}),
                       .transfer = transfer_options(options)};
  if (layout.base && format != Format::delta)
    fail(ErrorKind::invalid_argument, "only a delta has a base; end the path in .delta");
  std::vector<std::string> dropped;
  for (const auto& [key, text] : tree.metadata) {
    if (key == "format" && format != Format::safetensors) continue;
    // Our keys are made anew for each file. One that is left did not fit the file that it was in.
    // A distributed checkpoint's key says where slices lie, and would mislead once they change.
    if (has_metadata && !key.starts_with(kOwnKeys) && key != kShardingKey) {
      layout.metadata.emplace(key, text);
    } else {
      dropped.push_back(key);
    }
  }
  std::vector<std::string> decoded;
  if (format != Format::gguf) {
    for (const Entry& entry : plain.entries())
      note_lost_blocks(entry, "only a .gguf file holds blocks", decoded);
    for (std::size_t i = 0; tree.typed_metadata && i < tree.typed_metadata->items.size(); ++i) {
      const TypedItem& item = tree.typed_metadata->items[i];
      if (item.text) {
        layout.metadata.emplace(item.key, *item.text);
      } else {
        dropped.push_back(item.key);
      }
    }
  }
  if (!dropped.empty()) notes.push_back("this metadata is left out: " + list_text(dropped));
  if (!decoded.empty()) notes.push_back(lost_blocks_text(decoded));
  return layout;
}

SaveReport save_in(Output& output, const std::string& name, const Field& model,
                   const SaveOptions& options, const SaveExtras& extras) {
  wait_for_background_saves(output.location(name), options.progress);
  OutputName target(name);
  // A sharded checkpoint may also be named by its index.
  target.file = file_of_index(target.file).value_or(target.file);
  const bool is_distributed = options.format == Format::pytorch_distributed;
  const bool is_folder = is_distributed || names_folder(output.store(), target, options);
  const std::optional<Format> format = options.format ? options.format
                                       : is_folder    ? Format::safetensors
                                                      : format_by_extension(target.file);
  if (!format && target.file.ends_with(".onnx"))
    fail(ErrorKind::invalid_argument,
         "ONNX needs a graph; refit puts weights into an exported one");
  if (!format) {
    fail(ErrorKind::invalid_argument,
         "its extension names no format; use one of {}, give the format (--format), or end it with "
         "a slash for a folder",
         written_extensions_text());
  }
  const std::optional<ModelInfo> config_from = config_source(options);
  const bool takes_config =
      is_folder ? !is_distributed : format == Format::gguf && options.family != "none";
  if (config_from && !takes_config)
    fail(ErrorKind::invalid_argument,
         "config_from (--config-from) is for a model's folder or a llama.cpp model; end the path "
         "with a slash");
  SaveOptions settled = options;
  settled.format = format;
  std::vector<std::string> notes;
  ModelFolder folder{
      {},
      prepare_save(model, settled, notes, extras.owners, nullptr,
                   {is_folder && !is_distributed, config_from ? &*config_from : nullptr})};
  if (is_distributed) {
    if (!target.file.empty()) target = OutputName(target.name() + '/');
  } else if (is_folder && !config_from && is_pipeline(folder.weights)) {
    SaveReport report = save_pipeline(output, target.name(), folder.weights, settled);
    report.notes.insert(report.notes.begin(), notes.begin(), notes.end());
    return report;
  } else if (is_folder) {
    const Folder out = output.folder(target.name());
    if (options.top_level_key)
      folder.weights = as_component(folder.weights, *options.top_level_key);
    folder = plan_model_folder(folder.weights, out, config_from ? &*config_from : nullptr, settled,
                               open_in_folder, notes);
    folder.side.in_place = conversion_in_place(folder.weights, out, options);
    target = OutputName(Folder::joined(target.name(), folder.file));
  }
  const Checkpoint& plain = folder.weights;
  const std::size_t earlier_notes = notes.size();
  LayoutOptions layout = layout_options(*format, plain, options, notes);
  if (layout.base)
    expect_base_survives(*layout.base, Folder(output.store(), target.folder), target.file);
  layout.mark = extras.mark;
  const Weights weights =
      lay_out_weights(*format, plain, target.file, layout, options.max_shard_size);
  expect_source_survives(plain, Folder(output.store(), target.folder), target.file, is_folder,
                         notes.size() > earlier_notes);
  SaveReport report = write_weights(output, target, is_folder, weights, folder.side, options);
  report.notes.insert(report.notes.begin(), notes.begin(), notes.end());
  return report;
}

SaveReport save(const fs::path& path, const Field& model, const SaveOptions& options) {
  return save(path, model, options, {});
}

SaveReport save(const fs::path& path, const Field& model, const SaveOptions& options,
                const SaveExtras& extras) {
  try {
    expect_local(path_text(path));
    if (path.empty()) fail(ErrorKind::invalid_argument, "the path is empty");
    LocalOutput output;
    return save_in(output, path_text(path), model, options, extras);
  } catch (const Error& error) {
    rethrow_in("cannot save " + shown_path(path_text(path)), error);
  }
}

SaveReport save_to_stream(WriteBytes write, const std::string& name, const Field& model,
                          SaveOptions options) {
  try {
    if (!options.format) options.format = format_by_extension(name).value_or(Format::pytorch);
    StreamOutput output(std::move(write));
    return save_in(output, "stream", model, options);
  } catch (const Error& error) {
    rethrow_in("cannot save to " + (name.empty() ? "the stream" : printable(name)), error);
  }
}

std::vector<std::byte> to_bytes(const Field& model, const SaveOptions& options,
                                SaveReport* report) {
  try {
    if (options.max_shard_size > 0 || options.format == Format::pytorch_distributed)
      fail(ErrorKind::invalid_argument, "shards need a path");
    const Format format = options.format.value_or(Format::pytorch);
    std::vector<std::string> notes;
    const Checkpoint plain = prepare_save(model, options, notes);
    const FileLayout layout = lay_out(format, plain, layout_options(format, plain, options, notes));
    std::vector<std::byte> bytes;
    bytes.reserve(layout.size);
    advise_huge_pages(bytes.data(), layout.size);
    bytes.resize(layout.size);
    MemorySink sink(bytes.data());
    const Written written = write_layout(layout, sink, transfer_options(options));
    notes.insert(notes.end(), layout.notes.begin(), layout.notes.end());
    if (report != nullptr) {
      *report = {{}, {}, std::move(notes)};
      written.out_of_range.add_to(*report);
    }
    return bytes;
  } catch (const Error& error) {
    rethrow_in("cannot save to memory", error);
  }
}

}  // namespace statedict::detail
