// The files of a run's folder. docs/stored-formats.md specifies their names.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "statedict/checkpoint_folder.hpp"

namespace statedict::detail {

/// The record in a step's .pt file that says who wrote it.
inline constexpr const char* kStepMark = "statedict.step";

/// What rotation must know of a step.
struct StepRecord {
  std::uint64_t non_finite = 0;
  Metrics metrics = {};
};

/// What has been found out about the steps, so that rotation asks for each at most once.
struct KnownSteps {
  struct Verdict {
    std::string version;
    bool is_intact;
  };

  std::mutex mutex;
  std::map<std::uint64_t, Verdict> verdicts;
  std::map<std::uint64_t, StepRecord> records;
  std::set<std::uint64_t> committed;  ///< Of the steps that are folders.
};

/// Whether an error of opening or reading a step shows damage. A file that cannot be reached may
/// well be intact, and no older one may stand in for it.
bool is_damage(const Error& error);

/// One listing of the folder.
class StepFiles {
 public:
  StepFiles(const StorePath& place, KnownSteps& known);

  std::set<std::uint64_t, std::greater<>> steps;  ///< The newest first.
  std::set<std::uint64_t> abandoned;

  static std::string name_of(std::uint64_t step, bool is_folder);
  [[nodiscard]] std::string name_of(std::uint64_t step) const {
    return name_of(step, folders_.contains(step));
  }
  [[nodiscard]] StorePath at(const std::string& name) const;

  Checkpoint open_verified(std::uint64_t step, bool keeps);
  bool is_intact(std::uint64_t step);
  void remember(std::uint64_t step, bool is_intact);
  /// Whether a `CheckpointFolder` wrote it.
  [[nodiscard]] bool is_own(std::uint64_t step) const;

  StepRecord record_of(std::uint64_t step);
  /// A step that is a file needs none while the record is empty.
  void write_record(std::uint64_t step, const StepRecord& record, bool is_folder);

  /// Makes a step that was just saved the latest, and returns the names of those that it was not.
  std::vector<std::string> make_latest(std::uint64_t saved, bool is_folder);
  void remove_step(std::uint64_t step);
  /// Only a save to the same name would remove what a killed one has left, and none may ever come.
  void remove_leftovers();

 private:
  void remove(const std::string& name) const { place_.store->remove(at(name).name); }
  void remove_folder(std::uint64_t step);
  bool is_committed(std::uint64_t step);
  [[nodiscard]] std::string version_of(std::uint64_t step) const;

  const StorePath& place_;
  KnownSteps& known_;
  std::vector<std::string> names_;
  std::set<std::uint64_t> files_;
  std::set<std::uint64_t> folders_;
  std::set<std::uint64_t> recorded_;
  std::vector<std::string> unfinished_;
};

}  // namespace statedict::detail
