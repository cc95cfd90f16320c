#include "formats/folder.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/sharded.hpp"

namespace statedict::detail {
namespace {

namespace fs = std::filesystem;
using FileNames = std::vector<std::string>;

constexpr auto kUsualNames = std::to_array<std::string_view>({
    "model.safetensors",
    "pytorch_model.bin",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin",
});
constexpr auto kExtensions =
    std::to_array<std::string_view>({".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pth.tar"});
// What Hugging Face's Trainer leaves beside the weights.
constexpr auto kTrainerFiles = std::to_array<std::string_view>(
    {"training_args.", "optimizer.", "scheduler.", "scaler.", "rng_state"});

// A variant's name goes in the middle: model.safetensors.index.fp16.json.
bool is_index(const std::string& name) {
  return name.ends_with(".json") && name.find(".index.") != std::string::npos;
}

bool is_weights(const std::string& name) {
  return std::ranges::any_of(kExtensions,
                             [&](std::string_view end) { return name.ends_with(end); });
}

bool is_trainer_file(const std::string& name) {
  return std::ranges::any_of(kTrainerFiles,
                             [&](std::string_view start) { return name.starts_with(start); });
}

// Such as model-00001-of-00003.safetensors.
bool is_one_of_several(const std::string& name) {
  return name.find("-of-0") != std::string::npos && name.find("-of-00001.") == std::string::npos;
}

template <class Test>
FileNames those(FileNames names, Test test) {
  std::erase_if(names, [&](const std::string& name) { return !test(name); });
  return names;
}

FileNames candidates(const FileNames& names) {
  for (const std::string_view usual : kUsualNames) {
    // If both are there, one is left from an earlier save, and nothing tells which.
    const std::string index = index_of(usual);
    FileNames found =
        those(names, [&](const auto& name) { return name == usual || name == index; });
    if (!found.empty()) return found;
  }
  if (FileNames indexes = those(names, is_index); !indexes.empty()) return indexes;
  FileNames weights = those(names, is_weights);
  if (const FileNames shards = those(weights, is_one_of_several); !shards.empty()) {
    fail(ErrorKind::io, "the folder has shards ({}), but their index.json is missing",
         list_text(shards, 3));
  }
  if (!std::ranges::all_of(weights, is_trainer_file)) std::erase_if(weights, is_trainer_file);
  return weights;
}

}  // namespace

FileNames list_folder(const fs::path& folder) {
  FileNames names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    // Hidden files include the "._" twins that macOS leaves on other file systems.
    if (!name.starts_with('.')) names.push_back(std::move(name));
  }
  if (error) fail(ErrorKind::io, "cannot list the folder: {}", error.message());
  std::ranges::sort(names);
  return names;
}

fs::path path_within(const fs::path& folder, std::string_view name) {
  const fs::path relative(name);
  if (name.empty() || name.find('\0') != std::string_view::npos || relative.has_root_path() ||
      std::find(relative.begin(), relative.end(), "..") != relative.end()) {
    fail(ErrorKind::corrupt, "the index names the shard '{}', which is outside its folder",
         printable(name));
  }
  return folder / relative;
}

fs::path find_checkpoint(const fs::path& folder) {
  const FileNames names = list_folder(folder);
  const FileNames found = candidates(names);
  if (found.empty()) {
    fail(ErrorKind::unsupported, "the folder has no checkpoint or index; it {}",
         names.empty() ? "is empty" : "holds " + list_text(names));
  }
  if (found.size() > 1) {
    fail(ErrorKind::unsupported, "the folder has several checkpoints ({}); open one of them",
         list_text(found));
  }
  return folder / found.front();
}

}  // namespace statedict::detail
