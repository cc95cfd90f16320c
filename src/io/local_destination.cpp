// Files are staged without any lock, so saves to one name wait for each other only while they
// commit. A commit holds the name's lock, and changes the checkpoint in one rename: of the lone
// file, or of the index. A lone file hides an index, so whichever is obsolete is removed
// afterwards. Until then the lock file stays, even after an error: it tells readers to take the
// file.
#include "io/local_destination.hpp"

#include <algorithm>
#include <deque>
#include <set>

#include "base/fail.hpp"
#include "io/leftovers.hpp"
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
        options_(std::move(options)) {
    const bool sharded = !options_.shards.empty();
    expect_replaceable(path_of(names_.file), sharded);
    for (const std::string& name : options_.shards) expect_replaceable(path_of(name));
    if (sharded) expect_replaceable(path_of(names_.indexes[0]));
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

  Committed commit_file() override {
    staged_.front().give_name();
    LockFile lock = take_lock();
    expect_free_names();
    const FileNames old = old_shards();
    staged_.front().commit(path_of(names_.file), options_.overwrite);
    lock.keep(!old.empty());
    sync();
    if (!old.empty()) {
      // The index goes last: after a kill, it still tells the next save which shards to remove.
      remove_all(old);
      remove_all(names_.indexes);
      lock.keep(false);
      sync();
    }
    return {{names_.file}, {notes_.begin(), notes_.end()}};
  }

  Committed commit_shards(const ShardSet& shards) override {
    LockFile lock = take_lock();
    expect_free_names();
    const FileNames usual = shards.names(0);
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
      remove_file(path_of(names_.file));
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

  [[nodiscard]] FileNames old_shards() const {
    try {
      return indexed_shards(folder_, names_);
    } catch (const Error&) {
      return {};  // An index that cannot be read is replaced all the same, and its shards stay.
    }
  }

  // New tensors get the rights that all of the old ones' files granted.
  void find_permissions() {
    FileNames old = old_shards();
    old.insert(old.begin(), names_.file);
    for (const std::string& name : old) {
      const std::optional<Permissions> found = permissions_of(path_of(name));
      if (found && data_permissions_) {
        const bool alike =
            found->group == data_permissions_->group && found->acl == data_permissions_->acl;
        data_permissions_->mode &= alike ? found->mode : found->mode & 0700;
      } else if (found) {
        data_permissions_ = found;
      }
    }
    for (const std::string& index : names_.indexes) {
      if (!index_permissions_) index_permissions_ = permissions_of(path_of(index));
    }
    if (!index_permissions_) index_permissions_ = data_permissions_;
  }

  AtomicFile::HiddenNames claim_names() {
    return [this](unsigned attempt) { return claim_name(path_of(names_.file), attempt); };
  }

  AtomicFile::HiddenNames hidden_names() {
    if (options_.shards.empty()) return claim_names();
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
  std::optional<Permissions> data_permissions_;
  std::optional<Permissions> index_permissions_;
  std::set<std::string> notes_;
  std::optional<AtomicFile> journal_;  // Outlives the files that are named under it.
  std::deque<AtomicFile> staged_;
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
