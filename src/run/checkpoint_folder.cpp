#include "statedict/checkpoint_folder.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "group/together.hpp"
#include "run/run.hpp"
#include "save/background.hpp"
#include "snapshot/save_async.hpp"
#include "statedict/snapshot.hpp"

namespace statedict {

CheckpointFolder::CheckpointFolder(const std::filesystem::path& path,
                                   const CheckpointFolderOptions& options)
    : CheckpointFolder(StorePath(folder_store(path)), options) {}

CheckpointFolder::CheckpointFolder(StorePath place, const CheckpointFolderOptions& options)
    : run_(std::make_shared<detail::Run>(std::move(place), options)) {}

SaveReport CheckpointFolder::save_field(std::uint64_t step, const detail::Field& model,
                                        const SaveOptions& options, const Metrics& metrics) const {
  return run_->save(
      step, [&] { return model; }, options, metrics);
}

std::future<SaveReport> CheckpointFolder::save_field_async(std::uint64_t step,
                                                           const detail::Field& model,
                                                           const SaveOptions& options,
                                                           const Metrics& metrics) const {
  using namespace detail;
  run_->group().expect_threads();
  const std::string location = run_->place().location();
  wait_for_background_saves(location, {});
  std::function<Field()> frozen;
  SaveExtras extras;
  try {
    frozen = [copy = detail::snapshot(model)] { return hold(Checkpoint(copy)); };
    extras.owners = owners_for(model, options);
  } catch (const Error& error) {
    // The other ranks must hear of it, so the save still starts.
    frozen = [error]() -> Field { throw error; };
  }
  return start_saving(
      location, [=, run = run_] { return run->save(step, frozen, options, metrics, extras); });
}

std::optional<std::uint64_t> CheckpointFolder::restore_field(const detail::Field& model,
                                                             const LoadOptions& options,
                                                             LoadReport* report) const {
  LoadReport unasked;
  return run_->restore(
      [&](detail::CollectiveErrors& errors, const Checkpoint& step) {
        return detail::load_among(errors, model, step, options);
      },
      {options.verify_checksums}, report != nullptr ? *report : unasked);
}

std::vector<std::uint64_t> CheckpointFolder::steps() const {
  const detail::StepFiles files = run_->look();
  std::vector<std::uint64_t> steps(files.steps.rbegin(), files.steps.rend());
  std::erase_if(steps, [&](std::uint64_t step) { return files.abandoned.contains(step); });
  return steps;
}

Checkpoint CheckpointFolder::open(std::uint64_t step) const {
  const detail::StepFiles files = run_->look();
  if (files.steps.contains(step)) return run_->open(files, step);
  std::vector<std::string> known;
  known.reserve(files.steps.size());
  for (const std::uint64_t other : files.steps) known.push_back(std::to_string(other));
  detail::fail(ErrorKind::not_found, "{} has no step {}; it has {}",
               detail::printable(run_->place().location()), step,
               known.empty() ? "none" : detail::list_text(known));
}

std::optional<CheckpointFolder::Latest> CheckpointFolder::latest(
    std::vector<std::string>* passed_over) const {
  std::vector<std::string> unasked;
  return run_->latest(passed_over != nullptr ? *passed_over : unasked);
}

}  // namespace statedict
