// Where a save puts its files. Writing has two steps: each file is staged, which no reader sees,
// and then one commit replaces the old checkpoint with all of them.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "io/sink.hpp"
#include "io/store.hpp"

namespace statedict::detail {

/// The names that one checkpoint may take in its folder: one file, or shards and an index.
struct CheckpointNames {
  std::string file;
  /// The first is the one to write. The others are spellings that a save removes.
  std::vector<std::string> indexes;
  /// Whether a file is named as this checkpoint's shards are. No other is ever removed.
  std::function<bool(std::string_view name)> is_shard;
  /// The files that an index names. Throws `ErrorKind::io` if it cannot be read.
  std::function<std::vector<std::string>(const Source& index)> shards_in;
  /// Whether it is named as a model's weights are, which may be committed with side files.
  bool is_of_model = false;
};

/// The shards that the checkpoint's indexes name, sorted. Throws if one cannot be read.
std::vector<std::string> indexed_shards(const Folder& folder, const CheckpointNames& names);

/// What changes in a model's folder together with its weights.
struct SideFiles {
  struct File {
    std::string name;  ///< It may lie in a subfolder.
    SourcePtr source;
  };

  /// They replace the files of their names. The first is withdrawn first and appears last.
  std::vector<File> files = {};
  /// Names that are absent or are written are passed over.
  std::vector<std::string> removed = {};
  /// For a conversion in place, a text that differs between conversions. If the same one was killed
  /// while it tidied up, the save only finishes that, and does not convert the result again.
  std::string in_place = {};

  [[nodiscard]] bool empty() const { return files.empty() && removed.empty() && in_place.empty(); }
};

void copy_side_file(const SideFiles::File& file, Sink& sink);

/// How several staged files become one checkpoint.
struct ShardSet {
  /// The files' names, in the order of staging. Attempt 0 gives the usual ones, and each further
  /// attempt others, for as long as the old checkpoint needs those.
  std::function<std::vector<std::string>(unsigned attempt)> names;
  std::function<std::string(std::span<const std::string> names)> index_text;
};

/// What a commit did.
struct Committed {
  std::vector<std::string> files;  ///< The one to open comes last.
  std::vector<std::string> notes;
};

/// One save of one checkpoint. At every instant, readers find the whole old checkpoint or the whole
/// new one, and of saves that commit at once, one wins whole. What was staged and not committed
/// vanishes with the destination. Errors leave naming the path to the caller.
class Destination {
 public:
  virtual ~Destination() = default;

  /// Stages a file of `size` bytes, which `fill` writes.
  virtual void stage(std::uint64_t size, const std::function<void(Sink& sink)>& fill) = 0;

  /// Whether `stage_source` spares it a copy of the file.
  [[nodiscard]] virtual bool takes_sources() const { return false; }
  /// Stages a file that it reads only when it commits: once, before it calls `check_unchanged`.
  virtual void stage_source(const SourcePtr& /*source*/) {}

  /// Stages what the commit changes beside the checkpoint. It comes before `stage`.
  virtual void stage_beside(const SideFiles& side) = 0;

  /// Makes the one staged file the checkpoint.
  virtual Committed commit_file() = 0;
  virtual Committed commit_shards(const ShardSet& shards) = 0;
};

struct DestinationOptions {
  bool overwrite = true;
  bool durable = true;
  /// The usual names of the shards that will be staged. Empty for one file.
  std::vector<std::string> shards = {};
  /// Called while another save commits to the same name. It may throw to give up.
  std::function<void()> while_waiting = {};
  /// Told the bytes that have been sent and their total, where a commit must send them. Likewise.
  std::function<void(std::uint64_t, std::uint64_t)> while_sending = {};
  bool makes_folder = false;
  bool sequential = false;
};

/// A store that saves can go to.
class Output {
 public:
  virtual std::shared_ptr<StoreView> store() = 0;
  /// A model's folder as readers see it, even if a commit to it was interrupted.
  Folder folder(const std::string& name);

  virtual std::unique_ptr<Destination> destination(const std::string& folder, CheckpointNames names,
                                                   DestinationOptions options) = 0;
  /// The path or URL by which users know a file.
  [[nodiscard]] virtual std::string location(const std::string& name) const = 0;

 protected:
  ~Output() = default;
};

}  // namespace statedict::detail
