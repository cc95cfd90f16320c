#include "hf/resolve.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/read.hpp"
#include "formats/json_tree.hpp"
#include "formats/shard_names.hpp"
#include "formats/sharded.hpp"
#include "formats/table.hpp"

namespace statedict::detail {
namespace {

using FileNames = std::vector<std::string>;

// "stem", "stem_1" or "stem.rank0" for `start` "stem", but not "stems".
bool has_stem(std::string_view name, std::string_view start) {
  if (!name.starts_with(start)) return false;
  const std::size_t end = name.find_first_not_of("0123456789_-", start.size());
  return end == std::string_view::npos || name[end] == '.';
}

bool is_trainer_folder(std::string_view name) {
  return has_stem(name, "checkpoint-") && name.find('.') == std::string_view::npos;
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
  Chooser(const Folder& folder, const Limits& limits)
      : folder_(folder), limits_(limits), names_(folder.list()) {}

  FolderChoice run() {
    const bool has_config = has("config.json");
    drop_stale_indexes();
    // If a file and its index are both here, one is left from an earlier save, and nothing tells
    // which: they stay two candidates.
    FileNames& candidates = choice_.candidates;
    candidates = most_usual(
        names_, [](const UsualName& usual) { return usual.variant.empty() && !usual.is_adapter; });
    if (candidates.empty()) collect_candidates();
    if (candidates.size() > 1) prefer_usual_names();
    const bool had_exports = candidates.size() > 1 && drop_exports();
    if (std::string named = has_config ? name_in_config() : ""; !named.empty())
      return {.candidates = {std::move(named)}, .is_whole = true};
    choice_.is_whole =
        candidates.size() == 1 &&
        (had_exports || looks_like_index(candidates[0]) || has("training_args.bin") ||
         ((has_config || has("adapter_config.json")) && has_usual_name(candidates[0])));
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
        // While one shard is there, the others may only be still on their way.
        const bool lacks_shards =
            !shards.empty() && std::ranges::none_of(shards, [&](const auto& shard) {
              return folder_.has(name_within_folder(shard));
            });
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

  void collect_candidates() {
    FileNames& candidates = choice_.candidates;
    std::set<std::string> parts;
    std::set<std::string> indexed;
    for (const std::string& index : those(names_, looks_like_index)) {
      const FileNames shards = shards_named_by(*folder_.open(index));
      const std::string file = saved_name(index);
      // Other things have indexes too. One that is named after a checkpoint is damaged.
      if (shards.empty() && !has_extension(file, &Extension::names_model)) continue;
      parts.insert(shards.begin(), shards.end());
      indexed.insert(file);
      if (!is_trainer_file(index)) candidates.push_back(index);
    }
    const bool has_index = !candidates.empty();
    for (const std::string& name : names_) {
      if (!has_extension(name, &Extension::names_model) || parts.contains(name) ||
          is_trainer_file(name)) {
        continue;
      }
      if (const std::optional<std::string> first = first_gguf_part(name)) {
        if (!has(*first))
          fail(ErrorKind::io, "its part {} is missing; is the download complete?",
               printable(*first));
        if (*first == name) candidates.push_back(name);
      } else if (const std::optional<std::string> whole = file_of_shard(name); !whole) {
        candidates.push_back(name);
      } else if (!has(*whole) && !indexed.contains(*whole) && !has_index) {
        // Shards beside the file or the index that has replaced them are only litter.
        choice_.orphans.push_back(name);
      }
    }
    if (!choice_.orphans.empty()) candidates.clear();
  }

  // net.onnx and net.gguf beside net.pt are that model again, made for other programs.
  bool drop_exports() {
    const auto is_source = [](const std::string& name) {
      return !has_extension(name, &Extension::is_export);
    };
    const FileNames sources = those(choice_.candidates, is_source);
    if (sources.size() != 1) return false;
    const std::string stem(without_extension(saved_name(sources[0])));
    const FileNames exports = those(choice_.candidates, std::not_fn(is_source));
    if (!std::ranges::all_of(exports, [&](auto& name) { return without_extension(name) == stem; }))
      return false;
    choice_.notes.push_back(fmt::format("{} is read; its exports open by their own names: {}",
                                        printable(sources[0]), list_text(exports)));
    choice_.candidates = sources;
    return true;
  }

  // The file that `from_pretrained` reads whatever else is there. Empty if the config names none.
  [[nodiscard]] std::string name_in_config() const {
    Tree config;
    config.limits = limits_;
    const Value* named = nullptr;
    try {
      named =
          find_item(read_json_tree(*folder_.open("config.json"), config), "transformers_weights");
    } catch (const Error& error) {
      // With at most one file to choose, damage is for the config's own reader to judge.
      const auto is_weights = [](const std::string& name) {
        return name.ends_with(".safetensors") && !file_of_shard(name);
      };
      if (error.kind() == ErrorKind::corrupt && std::ranges::count_if(names_, is_weights) <= 1)
        return {};
      rethrow_in("config.json", error);
    }
    if (named == nullptr || !named->is<String>()) return {};
    std::string name(*named->get<String>());
    if (is_within_folder(name) && folder_.has(name)) return name;
    fail(ErrorKind::io,
         "config.json gives {} as transformers_weights, and the folder has no such file; fetch "
         "it, or remove that key",
         printable(name));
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

  const Folder& folder_;
  const Limits& limits_;
  FileNames names_;
  FolderChoice choice_;
};

// The subfolders that hold a checkpoint, as far as a few requests can tell.
FileNames folders_with_models(const Folder& folder, const Limits& limits) {
  constexpr int kMostLooks = 16;
  FileNames found;
  int looks = 0;
  for (const std::string& name : folder.list()) {
    if (!folder.has_folder(name)) continue;
    try {
      if (is_trainer_folder(name) ||
          (++looks <= kMostLooks && !resolve_folder(folder.folder(name), limits).is_empty())) {
        found.push_back(name + '/');
      }
    } catch (const Error&) {
      found.push_back(name + '/');  // Opening it will say what is wrong.
    }
  }
  return found;
}

}  // namespace

bool is_trainer_file(const std::string& name) {
  constexpr auto kStems = std::to_array<std::string_view>(
      {"training_args", "optimizer", "scheduler", "scaler", "rng_state", "random_states", "sampler",
       "dl_state_dict", "custom_checkpoint"});
  return std::ranges::any_of(kStems, [&](auto stem) { return has_stem(name, stem); });
}

FolderChoice resolve_folder(const Folder& folder, const Limits& limits) {
  return Chooser(folder, limits).run();
}

bool is_side_folder(std::string_view name) {
  constexpr auto kOtherForms =
      std::to_array<std::string_view>({"onnx", "openvino", "coreml", "gguf", "original"});
  return is_trainer_folder(name) || has_stem(name, "global_step") ||
         std::ranges::count(kOtherForms, name) > 0;
}

std::string only_trainer_folder(const Folder& folder) {
  const FileNames names = folder.list();
  const FileNames steps = those(names, is_trainer_folder);
  // These come with the final model, for which an earlier step must not stand in.
  const auto is_final = [](const std::string& name) {
    return name == "config.json" || name == "adapter_config.json" || is_trainer_file(name);
  };
  const bool is_only = steps.size() == 1 && folder.has_folder(steps[0]);
  return is_only && std::ranges::none_of(names, is_final) ? steps[0] : "";
}

void fail_choice(const Folder& folder, const FolderChoice& choice, const Limits& limits) {
  if (!choice.orphans.empty()) {
    fail(ErrorKind::io, "the folder has shards ({}), but their index.json is missing",
         list_text(choice.orphans, 3));
  }
  if (choice.candidates.empty()) {
    if (const FileNames inner = folders_with_models(folder, limits); !inner.empty()) {
      fail(ErrorKind::unsupported,
           "the folder has no checkpoint of its own; open one of its subfolders ({})",
           list_text(inner));
    }
    const FileNames names = folder.list();
    if (const FileNames side = those(names, is_trainer_file); !side.empty()) {
      fail(ErrorKind::unsupported,
           "the folder has no model, but only a trainer's files ({}); open one by its name",
           list_text(side));
    }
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
