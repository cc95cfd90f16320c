// Files are staged without any lock, so saves to one name wait for each other only while they
// commit. A commit holds the name's lock, and changes the checkpoint in one rename: of the lone
// file, or of the index. A lone file hides an index, so whichever is obsolete is removed
// afterwards. Until then the lock file stays, even after an error: it tells readers to take the
// file.
//
// With side files, a commit also holds the folder's lock. Under a journal it moves all the old
// files aside, the weights first, and the new ones in, the weights last. Renaming the journal
// commits.
#include "io/local_destination.hpp"

#include <algorithm>
#include <deque>
#include <set>

#include "base/fail.hpp"
#include "io/leftovers.hpp"
#include "io/local_editor.hpp"
#include "io/local_store.hpp"
#include "io/stream_output.hpp"
#include "os/atomic_file.hpp"
#include "os/folders.hpp"
#include "os/locks.hpp"
#include "os/paths.hpp"
#include "os/permissions.hpp"

namespace statedict::detail {
namespace {

namespace fs = std::filesystem;
using FileNames = std::vector<std::string>;

// The journal of a commit that has taken effect, whose old files remain to be removed.
const std::string kDoneJournal = ".statedict-commit.done";

class AtomicSink final : public Sink {
 public:
  explicit AtomicSink(const AtomicFile& file) : file_(file) {}

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    file_.write(offset, bytes);
  }

 private:
  const AtomicFile& file_;
};

class LocalDestination final : public Destination {
 public:
  LocalDestination(const fs::path& folder, CheckpointNames names, DestinationOptions options)
      : folder_(folder.empty() ? "." : folder),
        names_(std::move(names)),
        options_(std::move(options)),
        editor_(folder_, options_.durable) {
    const bool sharded = !options_.shards.empty();
    expect_replaceable(path_of(names_.file), sharded);
    for (const std::string& name : options_.shards) expect_replaceable(path_of(name));
    if (sharded) expect_replaceable(path_of(names_.indexes[0]));
    if (has_journal(kCommitJournal)) {
      const LockFile lock = take_folder_lock();
      roll_back();
    }
    // The room that a killed save takes up may be the room that this one needs.
    if (may_have_leftovers(path_of(names_.file))) {
      const LockFile lock = take_lock();
      remove_leftovers(folder_, names_);
    }
    expect_free_names();
    find_permissions();
  }

  void stage(std::uint64_t size, const std::function<void(Sink&)>& fill) override {
    AtomicFile& file = staged_.emplace_back(folder_, hidden_names(), data_permissions_.has_value(),
                                            options_.durable);
    write(file, size, data_permissions_, fill);
    // Further shards wait under hidden names, so that any number fits the limit on descriptors.
    constexpr std::uint64_t kMostOpenShards = 128;
    if (staged_.size() > std::min(kMostOpenShards, descriptor_limit() / 4)) file.park();
  }

  void stage_beside(const SideFiles& side) override {
    side_ = side;
    for (const SideFiles::File& file : side.files) {
      expect_replaceable(path_of(file.name));
      const std::optional<Permissions> old = permissions_of(path_of(file.name));
      AtomicFile& copy =
          staged_beside_.emplace_back(folder_, hidden_names(), old.has_value(), options_.durable);
      write(copy, file.source->size(), old, [&](Sink& sink) { copy_side_file(file, sink); });
      copy.park();
    }
  }

  Committed commit_file() override {
    if (!side_.empty()) return commit_jointly({names_.file}, nullptr);
    staged_.front().give_name();
    LockFile lock = take_lock();
    settle_folder();
    expect_free_names();
    const FileNames old = old_shards();
    staged_.front().commit(path_of(names_.file), options_.overwrite);
    lock.keep(!old.empty());
    sync();
    if (!old.empty()) {
      // The index goes last: after a kill, it still tells the next save which shards to remove.
      remove_all(old);
      for (const std::string& index : names_.indexes) editor_.remove(index);
      lock.keep(false);
      sync();
    }
    return {{names_.file}, {notes_.begin(), notes_.end()}};
  }

  Committed commit_shards(const ShardSet& shards) override {
    const FileNames usual = shards.names(0);
    if (!side_.empty()) return commit_jointly(usual, stage_index(shards.index_text(usual)));
    LockFile lock = take_lock();
    settle_folder();
    expect_free_names();
    FileNames names = usual;
    for (unsigned attempt = 1; is_any_taken(names); ++attempt) names = shards.names(attempt);

    FileNames involved = old_shards();
    involved.insert(involved.end(), usual.begin(), usual.end());
    if (names != usual) involved.insert(involved.end(), names.begin(), names.end());
    AtomicSink(journal()).write_text(0, journal_text(involved));

    const auto usual_index = names != usual ? stage_index(shards.index_text(usual)) : nullptr;
    publish(names, *stage_index(shards.index_text(names)));
    try {
      lock.keep(true);
      sync();
      remove_all({names_.indexes.begin() + 1, names_.indexes.end()});
      editor_.remove(names_.file);
      lock.keep(false);
      if (usual_index && take_over(usual, names, *usual_index)) names = usual;
    } catch (...) {
      journal_->abandon();  // The next save removes the shards that are no longer needed.
      throw;
    }

    const std::set<std::string> kept(names.begin(), names.end());
    std::erase_if(involved, [&](const std::string& name) { return kept.contains(name); });
    remove_all(involved);
    journal_.reset();
    sync();
    names.push_back(names_.indexes[0]);
    return {std::move(names), {notes_.begin(), notes_.end()}};
  }

 private:
  [[nodiscard]] fs::path path_of(const std::string& name) const {
    return folder_ / path_from(name);
  }

  [[nodiscard]] LockFile take_lock() const {
    return {commit_lock_of(path_of(names_.file)), options_.while_waiting};
  }

  [[nodiscard]] LockFile take_folder_lock() const {
    return {commit_lock_of(path_of(kCommitJournal)), options_.while_waiting};
  }

  [[nodiscard]] bool has_journal(const std::string& name) const {
    return (names_.is_of_model || !side_.empty()) && name_exists(path_of(name));
  }

  // The caller holds the folder's lock, here and in `finish_earlier`.
  void roll_back() {
    const Folder folder = editor_.look();
    const std::optional<CommitJournal> journal = CommitJournal::read(folder);
    if (journal) editor_.settle(*journal, journal->side_in(folder));
  }

  // Removes the old files of a commit that has taken effect, and returns its journal.
  std::optional<CommitJournal> finish_earlier() {
    std::optional<CommitJournal> done = CommitJournal::read(editor_.look(), kDoneJournal);
    if (done) editor_.remove_spares(*done);
    return done;
  }

  // A journal would show readers its own files in place of this save's.
  void settle_folder() {
    if (!has_journal(kCommitJournal) && !has_journal(kDoneJournal)) return;
    const LockFile lock = take_folder_lock();
    roll_back();
    finish_earlier();
    editor_.remove(kDoneJournal);
  }

  Committed commit_jointly(FileNames names, std::unique_ptr<AtomicFile> index) {
    std::vector<std::pair<std::string, AtomicFile*>> files;  // The weights' own name comes first.
    if (index != nullptr) files.emplace_back(names_.indexes[0], index.get());
    for (std::size_t i = 0; i < names.size(); ++i) files.emplace_back(names[i], &staged_[i]);
    for (std::size_t i = 0; i < side_.files.size(); ++i)
      files.emplace_back(side_.files[i].name, &staged_beside_[i]);
    if (index != nullptr) names.push_back(names_.indexes[0]);
    {
      LockFile lock = take_lock();
      LockFile folder_lock = take_folder_lock();
      folder_lock.keep(false);
      roll_back();
      CommitJournal journal = CommitJournal::begin(side_.in_place);
      const std::optional<CommitJournal> done = finish_earlier();
      const auto holds = [folder = editor_.look()](const CommitJournal::Change& change) {
        return stamp_of(folder, change.name) == change.after;
      };
      if (done && journal.repeats(*done) && std::ranges::all_of(done->changes, holds)) {
        notes_ = {kAlreadyConverted};
      } else {
        expect_free_names();
        exchange_files(journal, files);
        for (std::size_t i = 0; i < journal.changes.size(); ++i)
          remove_file(path_of(journal.spare(i, CommitJournal::Side::before)));
      }
      lock.keep(false);
      staged_.clear();
      staged_beside_.clear();
      index.reset();
      journal_.reset();
    }
    remove_file(path_of(kDoneJournal));  // The very last, so that it tells of any earlier kill.
    return {std::move(names), {notes_.begin(), notes_.end()}};
  }

  // After an error the old files are back, or else the journal shows them.
  void exchange_files(CommitJournal& journal,
                      const std::vector<std::pair<std::string, AtomicFile*>>& files) {
    using enum CommitJournal::Side;
    const Folder folder = editor_.look();
    std::set<std::string> known;
    for (const auto& [name, file] : files) known.insert(name);
    for (const FileNames& names :
         {FileNames{names_.file}, names_.indexes, side_.removed, old_shards()}) {
      for (const std::string& name : names) {
        if (!known.insert(name).second) continue;
        if (std::string old = stamp_of(folder, name); !old.empty())
          journal.changes.push_back({name, std::move(old)});
      }
    }
    const auto removals = std::ssize(journal.changes);
    for (const auto& [name, file] : files) {
      journal.changes.push_back({name, stamp_of(folder, name),
                                 stamp_of(folder, path_text(file->give_name().filename()))});
    }
    // The weights' own name goes before anything else does.
    const auto first = journal.changes.begin();
    std::rotate(first, first + removals, first + removals + 1);
    const std::string text = journal.text();
    AtomicFile written(folder_, hidden_names(), false, options_.durable);
    write(written, text.size(), {}, [&](Sink& sink) { sink.write_text(0, text); });
    written.commit(path_of(kCommitJournal), true);
    bool is_done = false;
    try {
      sync();
      for (std::size_t i = 0; i < journal.changes.size(); ++i) {
        if (!journal.changes[i].before.empty())
          editor_.move(journal.changes[i].name, journal.spare(i, before));
      }
      for (auto file = files.rbegin(); file != files.rend(); ++file) {
        editor_.make_room_for(file->first);
        file->second->commit(path_of(file->first), true);
      }
      editor_.flush(journal);
      editor_.move(kCommitJournal, kDoneJournal);
      is_done = true;
      sync();
    } catch (const Error& error) {
      try {
        if (is_done) editor_.move(kDoneJournal, kCommitJournal);
        editor_.settle(journal, before);
      } catch (const Error&) {
        throw error;  // The first cause is the one to tell.
      }
      fail(error.kind(), "{}; the folder keeps its old files", error.what());
    }
  }

  void sync() const {
    if (options_.durable) sync_folder(folder_);
  }

  void remove_all(const FileNames& names) const {
    for (const std::string& name : names) remove_file(path_of(name));
  }

  [[nodiscard]] bool is_any_taken(const FileNames& names) const {
    return std::ranges::any_of(names, [&](const auto& name) { return name_exists(path_of(name)); });
  }

  void expect_free_names() const {
    if (options_.overwrite) return;
    for (const FileNames& names : {FileNames{names_.file}, names_.indexes, options_.shards}) {
      for (const std::string& name : names) {
        if (name_exists(path_of(name))) fail_exists(path_of(name));
      }
    }
  }

  FileNames old_shards() { return editor_.old_shards(names_); }

  void find_permissions() {
    data_permissions_ = editor_.old_permissions(names_);
    for (const std::string& index : names_.indexes) {
      if (!index_permissions_) index_permissions_ = permissions_of(path_of(index));
    }
    if (!index_permissions_) index_permissions_ = data_permissions_;
  }

  AtomicFile::HiddenNames claim_names() {
    return [this](unsigned attempt) { return claim_name(path_of(names_.file), attempt); };
  }

  AtomicFile::HiddenNames hidden_names() {
    if (options_.shards.empty() && side_.empty()) return claim_names();
    return [this](unsigned) { return next_hidden_name(); };
  }

  fs::path next_hidden_name() { return name_under_claim(journal().give_name(), hidden_count_++); }

  // It is made only once something needs a hidden name, so that an earlier kill leaves nothing.
  AtomicFile& journal() {
    if (!journal_) journal_.emplace(folder_, claim_names(), false, false).give_name();
    return *journal_;
  }

  void write(const AtomicFile& file, std::uint64_t size, const std::optional<Permissions>& old,
             const std::function<void(Sink&)>& fill) {
    if (std::string note = old ? inherit_permissions(file.file(), *old) : ""; !note.empty()) {
      notes_.insert(std::move(note));
    }
    file.file().reserve(size);
    AtomicSink sink(file);
    fill(sink);
    file.finish();
  }

  std::unique_ptr<AtomicFile> stage_index(const std::string& text) {
    auto index = std::make_unique<AtomicFile>(folder_, hidden_names(),
                                              index_permissions_.has_value(), options_.durable);
    write(*index, text.size(), index_permissions_, [&](Sink& sink) { sink.write_text(0, text); });
    return index;
  }

  // Gives the shards names that nothing has, and then switches the index to them.
  void publish(const FileNames& names, AtomicFile& index) {
    std::size_t named = 0;
    try {
      for (; named < names.size(); ++named) staged_[named].commit(path_of(names[named]), false);
      sync();
      index.commit(path_of(names_.indexes[0]), options_.overwrite);
    } catch (...) {
      for (std::size_t i = 0; i < named; ++i) remove_file(path_of(names[i]));
      throw;
    }
  }

  // Now that no index needs the usual names, the shards get those too, and an index that says so.
  // False without hard links: the spare names then stay.
  bool take_over(const FileNames& usual, const FileNames& spare, AtomicFile& usual_index) {
    for (std::size_t i = 0; i < usual.size(); ++i) {
      if (!link_over(path_of(spare[i]), path_of(usual[i]), next_hidden_name())) return false;
    }
    sync();
    usual_index.commit(path_of(names_.indexes[0]), true);
    sync();
    return true;
  }

  fs::path folder_;
  CheckpointNames names_;
  DestinationOptions options_;
  LocalEditor editor_;
  SideFiles side_;
  std::optional<Permissions> data_permissions_;
  std::optional<Permissions> index_permissions_;
  std::set<std::string> notes_;
  std::optional<AtomicFile> journal_;  // Outlives the files that are named under it.
  std::deque<AtomicFile> staged_;
  std::deque<AtomicFile> staged_beside_;
  std::size_t hidden_count_ = 0;
};

}  // namespace

std::unique_ptr<Destination> LocalOutput::destination(const std::string& folder,
                                                      CheckpointNames names,
                                                      DestinationOptions options) {
  // If the folder can't be made, creating a file in it will say so.
  if (options.makes_folder && make_folders(path_from(folder)) && options.durable)
    sync_folder(path_from(folder) / "..");
  if (options.sequential)
    return sequential_destination(folder, std::move(names), std::move(options));
  return std::make_unique<LocalDestination>(path_from(folder), std::move(names),
                                            std::move(options));
}

}  // namespace statedict::detail
