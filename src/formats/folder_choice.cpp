#include "formats/folder_choice.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/read.hpp"
#include "formats/shard_names.hpp"
#include "formats/sharded.hpp"
#include "formats/table.hpp"

namespace statedict::detail {
namespace {

using FileNames = std::vector<std::string>;

// What Hugging Face's Trainer leaves beside the weights.
bool is_trainer_file(const std::string& name) {
  constexpr auto kStarts = std::to_array<std::string_view>(
      {"training_args.", "optimizer.", "scheduler.", "scaler.", "rng_state"});
  return std::ranges::any_of(kStarts, [&](auto start) { return name.starts_with(start); });
}

// Meta's consolidated.00.pth, consolidated.01.pth and so on.
bool is_model_parallel_piece(std::string_view name) {
  constexpr std::string_view kStart = "consolidated.";
  const std::string_view stem = without_extension(name);
  return stem.starts_with(kStart) &&
         stem.find_first_not_of("0123456789", kStart.size()) == std::string_view::npos;
}

template <class Test>
FileNames those(FileNames names, Test test) {
  std::erase_if(names, [&](const std::string& name) { return !test(name); });
  return names;
}

// The name that a checkpoint was saved under, whether `name` is its file or its index.
std::string saved_name(const std::string& name) { return file_of_index(name).value_or(name); }

// Of the names that Hugging Face gives and that pass `test`, those that its libraries prefer.
template <class Test>
FileNames most_usual(const FileNames& names, Test test) {
  FileNames best;
  std::size_t best_rank = 0;
  for (const std::string& name : names) {
    const std::string file = saved_name(name);
    const std::optional<UsualName> usual = parse_usual_name(file);
    if (!usual || !test(*usual) || (!best.empty() && usual->rank > best_rank)) continue;
    if (usual->rank < best_rank) best.clear();
    best_rank = usual->rank;
    best.push_back(name);
  }
  return best;
}

class Chooser {
 public:
  explicit Chooser(const Folder& folder) : folder_(folder), names_(folder.list()) {}

  FolderChoice run() {
    drop_stale_indexes();
    // If a file and its index are both here, one is left from an earlier save, and nothing tells
    // which: they stay two candidates.
    choice_.candidates = most_usual(
        names_, [](const UsualName& usual) { return usual.variant.empty() && !usual.is_adapter; });
    if (choice_.candidates.empty()) choice_.candidates = those(names_, looks_like_index);
    if (choice_.candidates.empty()) choose_among_files();
    if (choice_.candidates.size() > 1) prefer_usual_names();
    note_hidden_file();
    return std::move(choice_);
  }

 private:
  [[nodiscard]] bool has(const std::string& name) const {
    return std::ranges::binary_search(names_, name);
  }

  // An index is stale if its checkpoint has become one file, which lies beside it.
  void drop_stale_indexes() {
    for (const std::string& index : those(names_, looks_like_index)) {
      const std::string file = saved_name(index);
      if (file == index || !has(file)) continue;
      if (!folder_.is_being_replaced(file)) {
        const FileNames shards = shards_named_by(*folder_.open(index));
        const bool lacks_shards = !std::ranges::all_of(
            shards, [&](const auto& shard) { return folder_.has(name_within_folder(shard)); });
        if (!lacks_shards && shards != FileNames{file}) continue;
        if (lacks_shards) {
          choice_.notes.push_back(
              fmt::format("{} is passed over, as its shards are gone; {} is read", printable(index),
                          printable(file)));
        }
      }
      std::erase(names_, index);
    }
  }

  void choose_among_files() {
    FileNames files;
    for (const std::string& name : names_) {
      if (!has_extension(name, &Extension::names_model)) continue;
      // Shards beside the one file that has replaced them are only litter.
      const std::optional<std::string> whole = file_of_shard(name);
      if (!whole) files.push_back(name);
      if (whole && !has(*whole)) choice_.orphans.push_back(name);
    }
    if (!std::ranges::all_of(files, is_trainer_file)) std::erase_if(files, is_trainer_file);
    if (choice_.orphans.empty()) choice_.candidates = std::move(files);
  }

  // An adapter, or one variant of a model, may be here in both formats.
  void prefer_usual_names() {
    const FileNames& all = choice_.candidates;
    FileNames best = most_usual(
        all, [](const UsualName& usual) { return usual.is_adapter && usual.variant.empty(); });
    const std::string first = saved_name(all[0]);
    const std::optional<UsualName> model = parse_usual_name(first);
    const auto is_same_variant = [&](const std::string& name) {
      const std::string file = saved_name(name);
      const std::optional<UsualName> usual = parse_usual_name(file);
      return usual && model && usual->variant == model->variant;
    };
    if (best.empty() && std::ranges::all_of(all, is_same_variant)) {
      best = most_usual(all, [](const UsualName&) { return true; });
    }
    if (best.size() == 1) choice_.candidates = std::move(best);
  }

  void note_hidden_file() {
    if (choice_.candidates.size() != 1) return;
    const std::string& chosen = choice_.candidates[0];
    if (const std::string file = saved_name(chosen); file != chosen && has(file)) {
      choice_.notes.push_back(fmt::format("{} is read, and not {}; open that file by its name",
                                          printable(chosen), printable(file)));
    }
  }

  const Folder& folder_;
  FileNames names_;
  FolderChoice choice_;
};

}  // namespace

FolderChoice choose_in_folder(const Folder& folder) { return Chooser(folder).run(); }

FolderChoice choose_among_newer_formats(const Folder& folder) {
  FolderChoice choice;
  for (const std::string& name : folder.list()) {
    if (!has_extension(name, &Extension::names_fallback)) continue;
    const std::string first = first_gguf_part(name).value_or(name);
    if (!folder.has(first)) {
      fail(ErrorKind::io, "its part {} is missing; is the download complete?", printable(first));
    }
    if (first == name) choice.candidates.push_back(name);
  }
  return choice;
}

void fail_choice(const Folder& folder, const FolderChoice& choice) {
  if (!choice.orphans.empty()) {
    fail(ErrorKind::io, "the folder has shards ({}), but their index.json is missing",
         list_text(choice.orphans, 3));
  }
  if (choice.candidates.empty()) {
    const FileNames names = folder.list();
    fail(ErrorKind::unsupported, "the folder has no checkpoint or index; it {}",
         names.empty() ? "is empty" : "holds " + list_text(names));
  }
  if (const FileNames pieces = those(choice.candidates, is_model_parallel_piece);
      pieces.size() > 1) {
    fail(ErrorKind::unsupported,
         "its files ({}) are pieces of one model, one for each model-parallel rank, and only the "
         "model's code knows along which axis each tensor was cut; join them with the model's own "
         "converter, or open one piece by its name",
         list_text(pieces));
  }
  fail(ErrorKind::unsupported, "the folder has several checkpoints ({}); open one of them",
       list_text(choice.candidates));
}

}  // namespace statedict::detail
