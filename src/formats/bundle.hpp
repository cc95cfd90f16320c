// Reads an ordinary zip or tar archive that has checkpoints among its files, and .npz.
#pragma once

#include <functional>

#include "formats/detect.hpp"

namespace statedict::detail {

/// An archive, for `OpenContext::read_folders` to find the checkpoints of several files in it.
class ArchiveFolders {
 public:
  /// Those that have a file directly in them, each before those below it.
  [[nodiscard]] virtual std::vector<Folder> folders() const = 0;
  /// Adds what `read` gives, unless that is null. The members that it opens are its parts. With an
  /// empty `file` it is the whole folder's checkpoint, and the other files there are passed over.
  virtual bool take(const Folder& folder, std::string_view file,
                    const std::function<const Value*()>& read) = 0;
  virtual void pass_over(const Folder& folder) = 0;
  /// Whether its files belong to a checkpoint that was taken, or are passed over.
  [[nodiscard]] virtual bool is_settled(const Folder& folder) const = 0;

 protected:
  ~ArchiveFolders() = default;
};

/// The only checkpoint inside, or else a dict of them, each under its file's name without the
/// extension and the folder that they share. A folder with shards, or a distributed one, is
/// one checkpoint. An .npz file always gives a dict.
const Value* read_bundle(const Candidate& file, OpenContext& context);

}  // namespace statedict::detail
