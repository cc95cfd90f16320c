// A save on every rank. Each writes a file under a name that the old checkpoint does not use. Once
// all have, rank 0 replaces the metadata, which is the commit, and removes the other files.
#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/write_files.hpp"
#include "group/save_plan.hpp"
#include "io/local_store.hpp"
#include "io/own_store.hpp"
#include "os/atomic_file.hpp"
#include "os/folders.hpp"
#include "os/locks.hpp"
#include "os/paths.hpp"
#include "save/save.hpp"

namespace statedict::detail {
namespace {

class CollectiveSave {
 public:
  CollectiveSave(CollectiveErrors& errors, const StorePath& folder, const SaveOptions& options)
      : errors_(errors), group_(errors.group()), folder_(folder), options_(options) {}

  SaveReport run(const Field& model, Differing differing, const std::vector<Owners>& owners) {
    if (options_.max_shard_size > 0 || options_.sequential ||
        options_.format.value_or(Format::pytorch_distributed) != Format::pytorch_distributed) {
      fail(ErrorKind::invalid_argument,
           "ranks save a distributed checkpoint, with one file for each rank; convert that "
           "afterwards");
    }
    if (!located_.output)
      fail(ErrorKind::unsupported, "it is a URL, and of those only s3:// can be saved to");
    ShardAxes axes;
    const Checkpoint plain = prepare_save(model, options_, report_.notes, owners, &axes);
    layout_options(Format::pytorch_distributed, plain, options_, report_.notes);
    DistributedItems all(plain, differing == Differing::kept);
    const FileLayout layout =
        plan_together(errors_, all, axes, differing, {options_.verify_checksums, options_.threads},
                      report_.notes);

    const std::uint64_t generation = errors_.value_of(0, group_.rank() == 0 ? begin() : 0);
    for (int rank = 0; rank < group_.size(); ++rank)
      files_.push_back(rank_file_name(rank, generation));
    put(files_[group_.rank()], plain, layout, false);
    try {
      errors_.agree();
      if (group_.rank() == 0) expect_all_files();
      errors_.agree();
    } catch (...) {
      remove(files_[group_.rank()]);
      throw;
    }
    if (group_.rank() == 0) commit(all.metadata(files_));
    files_.emplace_back(kMetadataName);
    for (const std::string& name : files_)
      report_.files.push_back(path_from(Folder::joined(folder_.location(), name)));
    return report_;
  }

 private:
  [[nodiscard]] std::vector<std::string> listing() const {
    return folder_.store->list(folder_.name);
  }

  // Returns a generation that no file has. The lock keeps another job from removing our files.
  std::uint64_t begin() {
    if (const auto path = local_path_of(folder_)) {
      if (make_folders(*path) && options_.durable) sync_folder(*path / "..");
      lock_.emplace(commit_lock_of(*path / distributed_names().file), nullptr);
      lock_->keep(false);
    }
    std::uint64_t next = 0;
    for (const std::string& name : listing()) {
      if (!options_.overwrite && name == kMetadataName) fail_exists(kMetadataName);
      if (const auto generation = generation_of(name)) next = std::max(next, *generation + 1);
    }
    return next;
  }

  void put(const std::string& name, const Checkpoint& plain, const FileLayout& layout,
           bool replaces) {
    const Shard shard{plain, layout};
    const bool is_bare = !located_.name.empty() && !located_.name.ends_with('/');
    const auto destination = located_.output->destination(
        located_.name + (is_bare ? "/" : ""), checkpoint_names(name),
        {.overwrite = replaces, .durable = options_.durable, .while_sending = options_.progress});
    const WrittenFiles written =
        write_files(*destination, name, {&shard, 1},
                    {options_.verify_checksums, options_.threads, options_.progress}, {});
    written.out_of_range.add_to(report_);
    report_.notes.insert(report_.notes.end(), written.notes.begin(), written.notes.end());
  }

  // A file that stays is only litter, which the next save removes.
  void remove(const std::string& name) {
    try {
      folder_.store->remove(Folder::joined(folder_.name, name));
    } catch (const Error& error) {
      report_.notes.push_back(fmt::format("{} could not be removed: {}", name, error.what()));
    }
  }

  void expect_all_files() {
    found_ = listing();
    std::ranges::sort(found_);
    for (const std::string& name : files_) {
      if (!std::ranges::binary_search(found_, name))
        fail(ErrorKind::io, "rank 0 does not see {}; all ranks must share the folder", name);
    }
  }

  void commit(const std::string& metadata) {
    const auto frame = [&](Sink& sink, auto) { sink.write_text(0, metadata); };
    put(kMetadataName, {}, {.size = metadata.size(), .write_frame = frame}, true);
    for (const std::string& name : found_) {
      if (generation_of(name) && generation_of(name) < generation_of(files_[0])) remove(name);
    }
  }

  CollectiveErrors& errors_;
  Group& group_;
  const StorePath& folder_;
  const SaveOptions& options_;
  Located located_ = locate_in_store(folder_);
  SaveReport report_;
  std::vector<std::string> files_;
  std::vector<std::string> found_;
  std::optional<LockFile> lock_;
};

}  // namespace

SaveReport save_among(CollectiveErrors& errors, const StorePath& folder, const Field& model,
                      const SaveOptions& options, Differing differing,
                      const std::vector<Owners>& owners) {
  SaveReport report = CollectiveSave(errors, folder, options).run(model, differing, owners);
  errors.agree();
  return report;
}

SaveReport save_together(Group& group, const StorePath& folder, const Field& model,
                         const SaveOptions& options) {
  CollectiveErrors errors(group);
  SaveReport report;
  try {
    errors.run([&] { report = save_among(errors, folder, model, options, Differing::refused); });
  } catch (const Error& error) {
    rethrow_in("cannot save " + shown_path(folder.location()), error);
  }
  return report;
}

}  // namespace statedict::detail
