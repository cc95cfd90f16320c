#include "run/run.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "group/together.hpp"
#include "io/own_store.hpp"
#include "load/finite.hpp"
#include "model/describe.hpp"
#include "os/atomic_file.hpp"
#include "os/folders.hpp"
#include "run/rotation.hpp"
#include "save/background.hpp"
#include "save/save_to_store.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

Checkpoint with_notes(const Checkpoint& checkpoint, std::span<const std::string> notes) {
  const Subtree& subtree = Internal::subtree(checkpoint);
  const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
  for (const std::string& note : notes) tree->add_note(note);
  return Internal::checkpoint(tree, subtree.root);
}

std::uint64_t non_finite_on_all_ranks(CollectiveErrors& errors, const Field& model,
                                      const SaveOptions& options) {
  std::uint64_t own = 0;
  for (const NonFinite& one :
       find_non_finite(describe(model), {options.verify_checksums, options.threads})) {
    own += one.nans + one.infinities;
  }
  // A sum would count a replica once for each rank, and so change with their number.
  return std::ranges::max(errors.gather({own}));
}

}  // namespace

Run::Run(StorePath place, CheckpointFolderOptions options)
    : place_(std::move(place)),
      options_(std::move(options)),
      group_(options_.group ? options_.group : lone_group()) {}

StepFiles Run::look() {
  wait_for_background_saves(place_.location(), {});
  // Another process may be the one that saves, and have removed a step.
  {
    const std::lock_guard lock(known_.mutex);
    known_.committed.clear();
  }
  return {place_, known_};
}

Checkpoint Run::open(const StepFiles& files, std::uint64_t step) const {
  return as_seen_by(group_->rank(), statedict::open(files.at(files.name_of(step))));
}

SaveReport Run::save(std::uint64_t step, const std::function<Field()>& describe,
                     const SaveOptions& given, const Metrics& metrics, SaveExtras extras) {
  const bool is_folder = options_.group != nullptr;
  const StorePath target(place_.store,
                         Folder::joined(place_.name, StepFiles::name_of(step, is_folder)));
  SaveOptions options = given;
  options.durable = true;
  extras.mark = kStepMark;
  wait_for_background_saves(place_.location(), options.progress);
  CollectiveErrors errors(*group_);
  SaveReport report;
  errors.run([&] {
    const Field model = describe();
    if (!is_folder && (options.max_shard_size > 0 ||
                       options.format.value_or(Format::pytorch) != Format::pytorch)) {
      fail(ErrorKind::invalid_argument, "a CheckpointFolder has one .pt file for each step");
    }
    const std::string& best = options_.keep_best.metric;
    if (!best.empty() && !metrics.empty() && !metrics.contains(best)) {
      fail(ErrorKind::invalid_argument,
           "the metrics lack '{}', by which the best step is kept; give NaN if it was not measured",
           printable(best));
    }
    if (!errors.agree(step)) fail(ErrorKind::invalid_argument, "the ranks save different steps");
    const StepRecord record{non_finite_on_all_ranks(errors, model, options), metrics};

    std::optional<StepFiles> files;
    if (group_->rank() == 0) {
      if (const auto path = local_path_of(place_); path && make_folders(*path))
        sync_folder(*path / "..");
      expect_replaceable(files.emplace(place_, known_), step, record);
      // A new step's record comes first, so that no step is ever taken for finite by mistake.
      if (!files->steps.contains(step) || record.non_finite > 0)
        files->write_record(step, record, is_folder);
    }
    try {
      report = is_folder
                   ? save_among(errors, target, model, options, Differing::kept, extras.owners)
                   : detail::save(target, model, options, extras);
    } catch (const Error& error) {
      if (is_folder) rethrow_in("cannot save " + printable(target.location()), error);
      throw;
    }
    if (files) tidy(*files, step, record, report.notes);
  });
  return report;
}

// A damaged file may have lost its mark, and a run that resumes before it must be able to go on.
void Run::expect_replaceable(StepFiles& files, std::uint64_t step, const StepRecord& record) const {
  if (!files.steps.contains(step)) return;
  if (!files.is_own(step) && files.is_intact(step)) {
    fail(ErrorKind::io,
         "{} exists, and no CheckpointFolder wrote it; move it away to save this step",
         files.name_of(step));
  }
  if (record.non_finite > files.record_of(step).non_finite && last_finite_step(files) == step) {
    fail(ErrorKind::range,
         "it has values that are not finite, and would replace {}, the last step without them",
         files.name_of(step));
  }
}

void Run::tidy(StepFiles& files, std::uint64_t step, const StepRecord& record,
               std::vector<std::string>& notes) const {
  const bool is_folder = options_.group != nullptr;
  if (files.steps.contains(step)) files.write_record(step, record, is_folder);
  if (const std::vector<std::string> later = files.make_latest(step, is_folder); !later.empty()) {
    notes.push_back(
        "this is a rollback, so latest() now passes over these later steps, whose files stay: " +
        list_text(later));
  }
  try {
    files.remove_leftovers();
    rotate(files, options_);
    if (const auto finite = record.non_finite > 0 ? last_finite_step(files) : step;
        finite != step) {
      notes.push_back(fmt::format("step {} has values that are not finite, so step {} stays", step,
                                  finite.value_or(0)));
    }
  } catch (const Error& error) {
    notes.push_back(fmt::format("the step is saved, but older files stay: {}", error.what()));
  }
}

std::optional<std::uint64_t> Run::restore(const Loader& load, const OpenOptions& options,
                                          LoadReport& report) {
  std::optional<StepFiles> files;
  std::vector<std::uint64_t> candidates;  // Each is a step, and whether that is a folder.
  std::uint64_t count = 0;
  CollectiveErrors listing(*group_);
  listing.run([&] {
    wait_for_background_saves(place_.location(), {});
    if (group_->rank() == 0) files.emplace(place_, known_);
    for (const std::uint64_t step : files ? files->steps : decltype(files->steps)()) {
      if (!files->abandoned.contains(step))
        candidates.insert(candidates.end(), {step, !files->name_of(step).ends_with(".pt")});
    }
    count = listing.value_of(0, files ? files->steps.size() : 0);
    candidates.resize(listing.value_of(0, candidates.size()));
    const std::vector<std::uint64_t> all = listing.gather(candidates);
    std::copy_n(all.begin(), candidates.size(), candidates.begin());
  });
  if (count == 0) return std::nullopt;

  std::vector<std::string> notes;
  std::string first_damage;
  for (std::size_t i = 0; i < candidates.size(); i += 2) {
    const std::uint64_t step = candidates[i];
    const std::string name = StepFiles::name_of(step, candidates[i + 1] != 0);
    const auto open_step = [&] {
      try {
        return statedict::open({place_.store, Folder::joined(place_.name, name)}, options);
      } catch (const Error& error) {
        // A folder whose metadata names a file that is gone is damaged too.
        if (!is_damage(error) && !(error.is_no_such_file() && candidates[i + 1] != 0)) throw;
        throw Error(ErrorKind::corrupt, error.what());
      }
    };
    std::exception_ptr failure;
    std::string damage;
    try {
      CollectiveErrors errors(*group_);
      errors.run([&] {
        report = load(errors, with_notes(as_seen_by(group_->rank(), open_step()), notes));
      });
      return step;
    } catch (const Error& error) {
      failure = std::current_exception();
      if (error.kind() == ErrorKind::corrupt || error.kind() == ErrorKind::checksum)
        damage = error.what();
    } catch (...) {
      failure = std::current_exception();
    }
    // Ranks may have failed for different reasons, and must all go on or all stop.
    if (!CollectiveErrors(*group_).agree(damage.empty() ? 0 : 1) || damage.empty())
      std::rethrow_exception(failure);
    if (files) files->remember(step, false);
    if (notes.empty()) first_damage = fmt::format(" ({})", damage);
    notes.push_back(fmt::format("{} is passed over: {}", name, damage));
  }
  fail_all_damaged(count, first_damage);
}

std::optional<CheckpointFolder::Latest> Run::latest(std::vector<std::string>& notes) {
  notes.clear();
  StepFiles files = look();
  if (files.steps.empty()) return std::nullopt;
  std::string first_damage;
  for (const std::uint64_t step : files.steps) {
    if (files.abandoned.contains(step)) continue;
    try {
      const Checkpoint file = as_seen_by(group_->rank(), files.open_verified(step, true));
      return CheckpointFolder::Latest{step, with_notes(file, notes)};
    } catch (const Error& error) {
      // The process that saves may have rotated the step away meanwhile.
      if (error.is_no_such_file() && !look().steps.contains(step)) return latest(notes);
      if (!is_damage(error) && !(error.is_no_such_file() && !files.name_of(step).ends_with(".pt")))
        throw;
      if (notes.empty()) first_damage = fmt::format(" ({})", error.what());
      notes.push_back(fmt::format("{} is passed over: {}", files.name_of(step), error.what()));
    }
  }
  fail_all_damaged(files.steps.size(), first_damage);
}

void Run::fail_all_damaged(std::size_t steps, const std::string& first_damage) const {
  fail(ErrorKind::corrupt,
       "{} has {}, and each is damaged or was rolled back{}; to start afresh, move them away",
       printable(place_.location()), count_text(steps, "step"), first_damage);
}

}  // namespace statedict::detail
