#include "save/save.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/safetensors/seal.hpp"
#include "formats/sharded.hpp"
#include "formats/write_files.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

namespace fs = std::filesystem;

constexpr auto kExtensions = std::to_array<std::pair<std::string_view, Format>>({
    {".safetensors", Format::safetensors},
    {".pt", Format::pytorch},
    {".pth", Format::pytorch},
    {".bin", Format::pytorch},
    {".ckpt", Format::pytorch},
    {".pth.tar", Format::pytorch},
    {".pt.tar", Format::pytorch},
    {".npz", Format::npz},
    {".npy", Format::npy},
});

std::optional<Format> format_of(const fs::path& path) {
  std::string name = path.filename();
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (const auto& [extension, format] : kExtensions) {
    if (name.ends_with(extension)) return format;
  }
  return std::nullopt;
}

// A sharded checkpoint may also be named by its index or by its folder.
fs::path file_for(fs::path path, const SaveOptions& options) {
  if (path.native().ends_with(kIndexSuffix)) {
    return path.native().substr(0, path.native().size() - kIndexSuffix.size());
  }
  std::error_code ignored;
  if (options.max_shard_size == 0 || (!fs::is_directory(path, ignored) && format_of(path))) {
    return path;
  }
  fs::path preferred = path / "model.safetensors";
  if (options.format != Format::pytorch) return preferred;
  if (fs::exists(preferred, ignored) || fs::exists(index_of(preferred), ignored)) {
    fail(ErrorKind::invalid_argument,
         "the folder has a model.safetensors, which would be opened in place of these files; "
         "remove it, or save to the folder's pytorch_model.bin");
  }
  return path / "pytorch_model.bin";
}

TransferOptions transfer_options(const SaveOptions& options) {
  return {options.verify_checksums, options.threads, options.progress};
}

LayoutOptions layout_options(Format format, const Checkpoint& plain, const SaveOptions& options,
                             std::vector<std::string>& notes) {
  for (const auto& [key, text] : options.metadata) {
    if (format != Format::safetensors)
      fail(ErrorKind::invalid_argument, "only safetensors has metadata");
    if (key.starts_with(kOwnKeys)) {
      fail(ErrorKind::invalid_argument, "the metadata key {} is reserved", printable(key));
    }
  }
  LayoutOptions layout{options.metadata};
  std::vector<std::string> dropped;
  for (const auto& [key, text] : Internal::subtree(plain).tree->metadata) {
    // Our keys are made anew for each file. One that is left did not fit the file that it was in.
    if (format == Format::safetensors && !key.starts_with(kOwnKeys)) {
      layout.metadata.emplace(key, text);
    } else if (key != "format") {
      dropped.push_back(key);
    }
  }
  if (!dropped.empty()) notes.push_back("this metadata is left out: " + list_text(dropped));
  return layout;
}

}  // namespace

SaveReport save(const fs::path& path, const Field& model, const SaveOptions& options) {
  return save(path, model, options, {});
}

SaveReport save(const fs::path& path, const Field& model, const SaveOptions& options,
                const std::vector<Owners>& owners) {
  try {
    const fs::path file = file_for(path, options);
    const std::optional<Format> format = options.format ? options.format : format_of(file);
    if (!format) {
      fail(ErrorKind::invalid_argument,
           "its extension names no format; use .safetensors, .pt, .pth, .bin, .ckpt, .npz or .npy, "
           "or give the format (--format)");
    }
    std::vector<std::string> notes;
    const Checkpoint plain = prepare_save(model, options, notes, owners);
    WrittenFiles written = write_files(
        file, *format, plain, layout_options(*format, plain, options, notes),
        {options.max_shard_size, options.overwrite, options.durable, transfer_options(options)});
    notes.insert(notes.end(), written.notes.begin(), written.notes.end());
    return {std::move(written.files), std::move(written.overflowed), std::move(notes)};
  } catch (const Error& error) {
    rethrow_in("cannot save " + printable(path.native()), error);
  }
}

std::vector<std::byte> to_bytes(const Field& model, const SaveOptions& options,
                                SaveReport* report) {
  try {
    if (options.max_shard_size > 0) fail(ErrorKind::invalid_argument, "shards need a path");
    const Format format = options.format.value_or(Format::pytorch);
    std::vector<std::string> notes;
    const Checkpoint plain = prepare_save(model, options, notes);
    const FileLayout layout = lay_out(format, plain, layout_options(format, plain, options, notes));
    std::vector<std::byte> bytes;
    bytes.reserve(layout.size);
    advise_huge_pages(bytes.data(), layout.size);
    bytes.resize(layout.size);
    MemorySink sink(bytes.data());
    Written written = write_layout(layout, sink, transfer_options(options));
    notes.insert(notes.end(), layout.notes.begin(), layout.notes.end());
    if (report != nullptr) *report = {{}, std::move(written.overflowed), std::move(notes)};
    return bytes;
  } catch (const Error& error) {
    rethrow_in("cannot save to memory", error);
  }
}

}  // namespace statedict::detail
