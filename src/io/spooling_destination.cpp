// Weights are too large to copy aside, so with side files it is the weights' own switch that
// commits. Until then readers are shown copies of the old side files, and afterwards of the new.
#include "io/spooling_destination.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "io/sources.hpp"
#include "os/atomic_file.hpp"
#include "os/paths.hpp"
#include "tensor/storage.hpp"

namespace statedict::detail {

void SpoolingDestination::stage(std::uint64_t size, const std::function<void(Sink&)>& fill) {
  const auto spool = std::make_shared<Spool>(size, "", bytes_ + size > kLargestSpoolInMemory);
  fill(*spool);
  stage_source(spool);
}

void SpoolingDestination::stage_source(const SourcePtr& source) {
  bytes_ += source->size();
  staged_.push_back(source);
}

void SpoolingDestination::stage_beside(const SideFiles& side) {
  side_ = side;
  for (SideFiles::File& file : side_.files) {
    const auto spool = std::make_shared<Spool>(file.source->size());
    copy_side_file(file, *spool);
    file.source = spool;
  }
}

Committed SpoolingDestination::commit_file() {
  return commit(names_.file, [&] { return switch_to_file(); });
}

Committed SpoolingDestination::commit_shards(const ShardSet& shards) {
  return commit(names_.indexes[0], [&] { return switch_to_shards(shards); });
}

void SpoolingDestination::move(const std::string& from, const std::string& to) {
  put(to, *look().open(from), from);
  remove(from);
}

Committed SpoolingDestination::switch_to_file() {
  const std::vector<std::string> old = indexed_shards(look(), names_);
  before_switch();
  put(names_.file, *staged_.front(), names_.file);
  // The index goes last: after a kill, it still tells the next save which shards to remove.
  for (const std::string& name : old) remove(name);
  for (const std::string& name : names_.indexes) remove(name);
  return {{names_.file}, {}};
}

Committed SpoolingDestination::switch_to_shards(const ShardSet& shards) {
  const std::vector<std::string> old = indexed_shards(look(), names_);
  const auto is_needed = [&](const auto& name) { return std::ranges::binary_search(old, name); };
  std::vector<std::string> own = shards.names(0);
  for (unsigned attempt = 1; std::ranges::any_of(own, is_needed); ++attempt)
    own = shards.names(attempt);
  auto source = staged_.begin();
  for (const std::string& name : own) put(name, **source++, names_.file);
  before_switch();
  put_text(names_.indexes[0], shards.index_text(own), names_.file);
  for (std::size_t i = 1; i < names_.indexes.size(); ++i) remove(names_.indexes[i]);
  remove(names_.file);
  for (const std::string& name : old) remove(name);
  own.push_back(names_.indexes[0]);
  return {own, {}};
}

void SpoolingDestination::before_switch() {
  if (before_switch_) std::exchange(before_switch_, nullptr)();
}

void SpoolingDestination::expect_free_names() {
  if (options_.overwrite) return;
  const Folder folder = look();
  for (const std::string& name : {names_.file, names_.indexes[0]}) {
    if (folder.kind_of(name) == FileKind::file) fail_exists(path_from(name));
  }
}

Committed SpoolingDestination::commit(const std::string& decider, const Switch& switch_weights) {
  if (side_.empty() && !names_.is_of_model) return switch_weights();
  CommitJournal journal = CommitJournal::begin(side_.in_place);
  Folder folder = look();
  if (const std::optional<CommitJournal> earlier = CommitJournal::read(folder)) {
    const CommitJournal::Side side = earlier->side_in(folder);
    settle(*earlier, side);
    if (side == CommitJournal::Side::after && journal.repeats(*earlier))
      return {{decider}, {kAlreadyConverted}};
    folder = look();
  }
  if (side_.empty()) return switch_weights();

  // The old file would hide new shards, or the old index a new file.
  std::set<std::string> removed(side_.removed.begin(), side_.removed.end());
  removed.insert(names_.indexes.begin(), names_.indexes.end());
  removed.insert(names_.file);
  removed.erase(decider);
  journal.decider = {decider, stamp_of(folder, decider)};
  bool replaces = !journal.decider.before.empty();
  for (const SideFiles::File& file : side_.files) {
    journal.changes.push_back({file.name, stamp_of(folder, file.name), stamp_of(*file.source)});
    replaces = replaces || !journal.changes.back().before.empty();
    removed.erase(file.name);
  }
  // The shards' names may be taken again, and the switch itself removes the old ones.
  for (const std::string& name : options_.shards) removed.erase(name);
  for (const std::string& name : indexed_shards(folder, names_)) removed.erase(name);
  for (const std::string& name : removed) {
    if (std::string before = stamp_of(folder, name); !before.empty())
      journal.changes.push_back({name, std::move(before)});
  }
  if (replaces || journal.changes.size() > side_.files.size())
    return commit_with_journal(std::move(journal), switch_weights);

  // A new folder holds no model until its weights are there.
  before_switch_ = [&] {
    for (const SideFiles::File& file : side_.files) put(file.name, *file.source, file.name);
  };
  return switch_weights();
}

Committed SpoolingDestination::commit_with_journal(CommitJournal journal,
                                                   const Switch& switch_weights) {
  using enum CommitJournal::Side;
  const std::vector<SideFiles::File>& files = side_.files;  // They are the first changes.
  before_switch_ = [&] {
    const std::optional<CommitJournal> found = CommitJournal::read(look());
    if (!found || found->id != journal.id)
      fail(ErrorKind::io, "another save to the folder has come between; save again");
    for (std::size_t i = 0; i < files.size(); ++i) {
      if (!journal.changes[i].before.empty()) remove(files[i].name);
    }
  };
  remove(kCommitJournal);  // Keys that may not delete fail here, before anything has changed.
  Committed committed;
  try {
    put_text(kCommitJournal, journal.text(), {});
    const Folder folder = look();
    for (std::size_t i = 0; i < files.size(); ++i) {
      const std::string& name = files[i].name;
      if (!journal.changes[i].before.empty())
        put(journal.spare(i, before), *folder.open(name), name);
      put(journal.spare(i, after), *files[i].source, name);
    }
    committed = switch_weights();
  } catch (...) {
    try {
      const Folder folder = look();
      const std::optional<CommitJournal> found = CommitJournal::read(folder);
      if (found && found->id == journal.id && journal.side_in(folder) == before)
        settle(journal, before);
    } catch (const Error&) {
      // The journal stays, and shows readers one whole model until the next save.
    }
    throw;
  }
  journal.decider.before = "switched";  // The new weights may equal the old.
  put_text(kCommitJournal, journal.text(), {});
  for (std::size_t i = files.size(); i < journal.changes.size(); ++i)
    remove(journal.changes[i].name);
  for (std::size_t i = files.size(); i-- > 0;)
    put(files[i].name, *files[i].source, journal.spare(i, after));
  remove_spares(journal);
  remove(kCommitJournal);
  return committed;
}

void SpoolingDestination::put_text(const std::string& name, const std::string& text,
                                   const std::string& like) {
  put(name, *memory_source(borrowed(text.data()), text.size(), {}), like);
}

}  // namespace statedict::detail
