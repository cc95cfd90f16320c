// The journal of a commit that changes several files of a model's folder. It is a stored format.
//
// No store replaces several files in one step. So a commit first writes a journal, which lists each
// name with what it holds before and after, and keeps the files under hidden spare names. Readers
// that find a journal see one whole side of it, and the next save makes the folder hold that side.
#pragma once

#include <optional>

#include "io/store.hpp"

namespace statedict::detail {

inline const std::string kCommitJournal = ".statedict-commit";

/// Tells one version of a file from another by its size and its ends. Empty if there is no file.
std::string stamp_of(const Source& file);
std::string stamp_of(const Folder& folder, const std::string& name);

struct CommitJournal {
  enum class Side { before, after };

  struct Change {
    std::string name;
    std::string before = {};  ///< Stamps.
    std::string after = {};

    [[nodiscard]] const std::string& on(Side side) const {
      return side == Side::before ? before : after;
    }
  };

  /// A new journal, with an id of its own. `conversion` is `SideFiles::in_place`.
  static CommitJournal begin(std::string_view conversion);
  /// Nullopt if there is none, or if it was cut short, since nothing changes until it is whole.
  static std::optional<CommitJournal> read(const Folder& folder,
                                           const std::string& name = kCommitJournal);
  [[nodiscard]] std::string text() const;

  /// Where one side of a change waits. It lies beside the file, so that a relative link holds.
  [[nodiscard]] std::string spare(std::size_t change, Side side) const;
  /// The side that counts. Throws if another program has since replaced one of the files.
  [[nodiscard]] Side side_in(const Folder& folder) const;
  /// Whether both commits are of the same conversion in place.
  [[nodiscard]] bool repeats(const CommitJournal& other) const {
    return !conversion.empty() && conversion == other.conversion;
  }

  std::string id;
  std::string conversion;
  /// In a store that cannot rename, the commit has taken effect once this file is not as before.
  Change decider = {};
  /// Old files are withdrawn in this order, and new ones appear in the opposite one.
  std::vector<Change> changes = {};
};

/// What a save says if it finds that an interrupted one has done its work.
inline constexpr const char* kAlreadyConverted =
    "an interrupted run of this conversion had already put its result in place, so it is not "
    "applied again";

/// The folder as its last whole commit left it.
Folder last_committed(const Folder& folder);

/// Changes the files of one folder. Each call throws unless it has had its effect.
class FolderEditor {
 public:
  /// The folder as it is now.
  virtual Folder look() = 0;
  virtual void move(const std::string& from, const std::string& to) = 0;
  /// A file that is absent is no error.
  virtual void remove(const std::string& name) = 0;
  /// Keeps later changes from reaching the disk before the earlier ones.
  virtual void flush(const CommitJournal& /*journal*/) {}

  /// Makes the folder hold that side, and removes the journal. It may be interrupted and repeated.
  void settle(const CommitJournal& journal, CommitJournal::Side side);
  void remove_spares(const CommitJournal& journal);

 protected:
  ~FolderEditor() = default;
};

}  // namespace statedict::detail
