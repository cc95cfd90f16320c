// What a `CheckpointFolder` does. Rank 0 looks after the folder, and tells the others what it
// finds.
#pragma once

#include "group/collective_errors.hpp"
#include "run/step_files.hpp"
#include "save/save.hpp"

namespace statedict::detail {

class Run {
 public:
  Run(StorePath place, CheckpointFolderOptions options);

  [[nodiscard]] const StorePath& place() const { return place_; }
  [[nodiscard]] Group& group() const { return *group_; }

  /// Waits for the background saves, and lists the folder.
  StepFiles look();
  [[nodiscard]] Checkpoint open(const StepFiles& files, std::uint64_t step) const;

  /// `describe` may throw on some ranks only.
  SaveReport save(std::uint64_t step, const std::function<Field()>& describe,
                  const SaveOptions& options, const Metrics& metrics, SaveExtras extras = {});

  /// Loads one step, within a collective operation. It may be called again for an earlier one.
  using Loader = std::function<LoadReport(CollectiveErrors& errors, const Checkpoint& step)>;
  std::optional<std::uint64_t> restore(const Loader& load, const OpenOptions& options,
                                       LoadReport& report);

  std::optional<CheckpointFolder::Latest> latest(std::vector<std::string>& notes);

 private:
  void expect_replaceable(StepFiles& files, std::uint64_t step, const StepRecord& record) const;
  void tidy(StepFiles& files, std::uint64_t step, const StepRecord& record,
            std::vector<std::string>& notes) const;
  [[noreturn]] void fail_all_damaged(std::size_t steps, const std::string& first_damage) const;

  StorePath place_;
  CheckpointFolderOptions options_;
  std::shared_ptr<Group> group_;
  KnownSteps known_;
};

struct RunAccess {
  static Run& of(const CheckpointFolder& folder) { return *folder.run_; }
};

}  // namespace statedict::detail
