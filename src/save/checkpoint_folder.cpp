#include "statedict/checkpoint_folder.hpp"

#include <map>
#include <mutex>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/leftovers.hpp"
#include "io/own_store.hpp"
#include "io/zip.hpp"
#include "os/atomic_file.hpp"
#include "os/folders.hpp"
#include "save/save_to_store.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {

/// Which files have been read whole or written here, so that rotation reads each at most once.
struct KnownSteps {
  struct Verdict {
    std::string version;
    bool is_intact;
  };

  std::mutex mutex;
  std::map<std::uint64_t, Verdict> verdicts;
};

namespace {

// A stored format, as the files' names are.
constexpr const char* kStepMark = "statedict.step";

std::string step_name(std::uint64_t step) { return fmt::format("step-{:09}.pt", step); }

// An empty file, which says that the run was rolled back to before this step.
std::string abandoned_name(std::uint64_t step) { return '.' + step_name(step) + ".abandoned"; }

// A file that cannot be reached may well be intact, and no older one may stand in for it.
bool is_damage(const Error& error) {
  return error.kind() == ErrorKind::corrupt || error.kind() == ErrorKind::checksum ||
         error.kind() == ErrorKind::unsupported;
}

class NoBytes final : public Reader {
 public:
  [[nodiscard]] std::uint64_t size() const override { return 0; }
  void read(std::uint64_t /*offset*/, std::span<std::byte> /*out*/) const override {}
};

// One listing of a run's folder.
class RunFolder {
 public:
  RunFolder(const StorePath& place, KnownSteps& known) : place_(place), known_(known) {
    const Located located = locate_in_store(place);
    try {
      names_ = located.view->list(located.name);
    } catch (const Error& error) {
      if (error.is_no_such_file() && located.view->kind_of(located.name) == FileKind::absent)
        return;
      rethrow_in(printable(place.location()), error);
    }
    for (const std::string& name : names_) {
      const std::size_t start = name.find("step-");
      if (start > 1) continue;
      const std::uint64_t step = std::strtoull(name.c_str() + start + 5, nullptr, 10);
      if (name == step_name(step)) steps.insert(step);
      if (name == abandoned_name(step)) abandoned.insert(step);
      if (name == step_name(step) + std::string(kPartialEnd)) unfinished_.push_back(name);
    }
  }

  std::set<std::uint64_t, std::greater<>> steps;  // The newest first.
  std::set<std::uint64_t> abandoned;

  [[nodiscard]] StorePath at(const std::string& name) const {
    return {place_.store, Folder::joined(place_.name, name)};
  }

  Checkpoint open_verified(std::uint64_t step) {
    const std::string version = version_of(step);
    try {
      Checkpoint file = open(at(step_name(step)));
      Transfer transfer;
      for (const Entry& entry : file.entries())
        transfer.verify(entry.name(), Internal::tensor(entry));
      transfer.run();
      remember(step, {version, true});
      return file;
    } catch (const Error& error) {
      if (is_damage(error)) remember(step, {version, false});
      throw;
    }
  }

  // A damaged file may have lost its mark, and a run that resumes before it must be able to go on.
  void expect_replaceable(std::uint64_t step) {
    if (!steps.contains(step) || has_mark(step) || !is_intact(step)) return;
    fail(ErrorKind::io,
         "{} exists, and no CheckpointFolder wrote it; move it away to save this step",
         step_name(step));
  }

  // Makes the step that was just saved the latest, and returns the names of those that it was not.
  std::vector<std::string> abandon_after(std::uint64_t saved) {
    steps.insert(saved);
    remember(saved, {version_of(saved), true});
    if (abandoned.erase(saved) > 0) remove(abandoned_name(saved));
    // The newest goes last, so that a kill leaves it or the saved one as the latest.
    std::vector<std::string> names;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      if (*step <= saved || !abandoned.insert(*step).second) continue;
      place_.store->write(at(abandoned_name(*step)).name, NoBytes());
      names.push_back(step_name(*step));
    }
    return names;
  }

  // Only an intact step counts, so no step goes until `keep` newer ones are known to be whole.
  void rotate(std::size_t keep) {
    std::vector<std::uint64_t> own;
    for (const std::uint64_t step : steps) {
      if (!abandoned.contains(step)) own.push_back(step);
    }
    std::size_t intact = 0;
    for (std::size_t i = 0; keep > 0 && intact + own.size() - i > keep; ++i) {
      if (!has_mark(own[i])) continue;
      if (intact < keep) {
        intact += is_intact(own[i]) ? 1 : 0;
      } else {
        remove(step_name(own[i]));
        const std::lock_guard lock(known_.mutex);
        known_.verdicts.erase(own[i]);
      }
    }
  }

  // Only a save to the same name would remove what a killed one has left, and none may ever come.
  void remove_leftovers() {
    for (const std::string& name : unfinished_) remove(name);
    for (const std::uint64_t step : abandoned) {
      if (!steps.contains(step)) remove(abandoned_name(step));
    }
    if (const auto path = local_path_of(place_)) remove_lone_leftovers(*path, names_);
  }

 private:
  void remove(const std::string& name) const { place_.store->remove(at(name).name); }

  [[nodiscard]] bool has_mark(std::uint64_t step) const {
    try {
      const Located file = locate_in_store(at(step_name(step)));
      const ZipArchive zip(file.view->open(file.name));
      return zip.find(std::string("archive/") + kStepMark) != nullptr;
    } catch (const Error& error) {
      if (is_damage(error) || error.is_no_such_file()) return false;
      rethrow_in(step_name(step), error);
    }
  }

  // Only a local file tells cheaply whether it was written to.
  [[nodiscard]] std::string version_of(std::uint64_t step) const {
    const auto path = local_path_of(at(step_name(step)));
    const std::optional<FileStatus> file = path ? status_of(*path) : std::nullopt;
    if (!file) return {};
    return fmt::format("{} {} {}", file->size, file->modified.first, file->modified.second);
  }

  void remember(std::uint64_t step, KnownSteps::Verdict verdict) {
    const std::lock_guard lock(known_.mutex);
    known_.verdicts[step] = std::move(verdict);
  }

  bool is_intact(std::uint64_t step) {
    {
      const std::lock_guard lock(known_.mutex);
      const auto known = known_.verdicts.find(step);
      if (known != known_.verdicts.end() && known->second.version == version_of(step))
        return known->second.is_intact;
    }
    try {
      open_verified(step);
      return true;
    } catch (const Error& error) {
      if (is_damage(error) || error.is_no_such_file()) return false;
      throw;
    }
  }

  const StorePath& place_;
  KnownSteps& known_;
  std::vector<std::string> names_;
  std::vector<std::string> unfinished_;
};

}  // namespace
}  // namespace detail

CheckpointFolder::CheckpointFolder(const std::filesystem::path& path,
                                   const CheckpointFolderOptions& options)
    : CheckpointFolder(StorePath(folder_store(path)), options) {}

CheckpointFolder::CheckpointFolder(StorePath place, const CheckpointFolderOptions& options)
    : place_(std::move(place)), options_(options), known_(std::make_shared<detail::KnownSteps>()) {}

SaveReport CheckpointFolder::save_field(std::uint64_t step, const detail::Field& model,
                                        const SaveOptions& options) const {
  using namespace detail;
  if (options.max_shard_size > 0 || options.format.value_or(Format::pytorch) != Format::pytorch)
    fail(ErrorKind::invalid_argument, "a CheckpointFolder has one .pt file for each step");
  SaveOptions durable = options;
  durable.durable = true;
  if (const auto path = local_path_of(place_); path && make_folders(*path))
    sync_folder(*path / "..");
  RunFolder run(place_, *known_);
  run.expect_replaceable(step);
  SaveReport report = detail::save(run.at(step_name(step)), model, durable, {.mark = kStepMark});
  if (const std::vector<std::string> later = run.abandon_after(step); !later.empty()) {
    report.notes.push_back(
        "this is a rollback, so latest() now passes over these later steps, whose files stay: " +
        list_text(later));
  }
  try {
    run.remove_leftovers();
    run.rotate(options_.keep);
  } catch (const Error& error) {
    report.notes.push_back(
        fmt::format("the step is saved, but older files stay: {}", error.what()));
  }
  return report;
}

std::optional<CheckpointFolder::Latest> CheckpointFolder::latest(
    std::vector<std::string>* passed_over) const {
  using namespace detail;
  std::vector<std::string> own;
  std::vector<std::string>& notes = passed_over != nullptr ? *passed_over : own;
  notes.clear();
  RunFolder run(place_, *known_);
  if (run.steps.empty()) return std::nullopt;
  std::string first_damage;
  for (const std::uint64_t step : run.steps) {
    if (run.abandoned.contains(step)) continue;
    try {
      const Checkpoint file = run.open_verified(step);
      const Subtree& subtree = Internal::subtree(file);
      const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
      for (const std::string& note : notes) tree->add_note(note);
      return Latest{step, Internal::checkpoint(tree, subtree.root)};
    } catch (const Error& error) {
      // The process that saves may have rotated the step away meanwhile.
      if (error.is_no_such_file() && !RunFolder(place_, *known_).steps.contains(step))
        return latest(passed_over);
      if (!is_damage(error)) throw;
      if (notes.empty()) first_damage = fmt::format(" ({})", error.what());
      notes.push_back(fmt::format("{} is passed over: {}", step_name(step), error.what()));
    }
  }
  fail(ErrorKind::corrupt,
       "{} has {}, and each is damaged or was rolled back{}; to start afresh, move them away",
       printable(place_.location()), count_text(run.steps.size(), "step"), first_damage);
}

}  // namespace statedict
