// Where the files of a checkpoint lie. Formats ask a `Folder` for named files, and so work in every
// store.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/source.hpp"
#include "statedict/reader.hpp"

namespace statedict::detail {

/// A store as one open or save sees it. Unlike a `Store` it may remember its answers, so that each
/// costs one request. `Folder` lets one thread at a time use it, and its sources do not need it.
class StoreView {
 public:
  using Kind = FileKind;

  virtual ~StoreView() = default;

  /// Throws if the store fails. What has a name but cannot be read, such as a broken link, is a
  /// file.
  [[nodiscard]] virtual Kind kind_of(const std::string& name) = 0;

  /// Throws `ErrorKind::io`, and leaves naming the file to the caller.
  [[nodiscard]] virtual SourcePtr open(const std::string& name) = 0;

  /// The names directly in a folder, hidden ones too, in any order. The root is "".
  [[nodiscard]] virtual std::vector<std::string> list(const std::string& folder) = 0;

  [[nodiscard]] virtual bool can_list(const std::string& /*folder*/) { return true; }

  /// Says that these files are about to be opened, so that a remote store can open them at once.
  virtual void expect(const std::vector<std::string>& /*names*/) {}

  /// Whether a save to that name is being committed, or was killed while it was.
  [[nodiscard]] virtual bool is_being_replaced(const std::string& /*name*/) { return false; }
  /// False where no save goes, so that nobody need ask for a `CommitJournal`.
  [[nodiscard]] virtual bool may_have_journal() const { return true; }

  /// Called once a checkpoint has been opened. It returns what the user should be told.
  virtual std::vector<std::string> finish_opening() { return {}; }

  /// The path or URL by which users know a name.
  [[nodiscard]] virtual std::string location(const std::string& name) const = 0;
  /// Equal for two names of any stores if they lead to one file or folder. It may be empty for one
  /// that is absent.
  [[nodiscard]] virtual std::string identity(const std::string& name) = 0;

 private:
  friend class Folder;
  std::mutex mutex_;
};

/// One folder of a store, which it keeps alive. Any thread may use it.
class Folder {
 public:
  explicit Folder(std::shared_ptr<StoreView> store, std::string path = {})
      : store_(std::move(store)), path_(std::move(path)) {}

  [[nodiscard]] FileKind kind_of(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] bool has_folder(std::string_view name) const;
  [[nodiscard]] bool is_being_replaced(std::string_view name) const;
  [[nodiscard]] bool may_have_journal() const { return store_->may_have_journal(); }
  void expect(std::span<const std::string_view> names) const;
  [[nodiscard]] SourcePtr open(std::string_view name) const;
  [[nodiscard]] Folder folder(std::string_view name) const;

  [[nodiscard]] bool can_be_listed() const;
  /// The names that are not hidden, sorted. Hidden ones include the "._" twins that macOS leaves.
  [[nodiscard]] std::vector<std::string> list() const;

  /// For messages, which must still make it printable. An empty name is the folder itself.
  [[nodiscard]] std::string location(std::string_view name = {}) const;
  /// See `StoreView::identity`.
  [[nodiscard]] std::string identity(std::string_view name = {}) const;
  /// Whether `name` here and `other_name` in `other` are one file or folder, through links too.
  [[nodiscard]] bool is_same_place(const Folder& other, std::string_view name = {},
                                   std::string_view other_name = {}) const;

  /// "`folder`/`name`", or the one that isn't empty.
  static std::string joined(std::string_view folder, std::string_view name);

  /// From the store's root.
  [[nodiscard]] std::string path_of(std::string_view name) const { return joined(path_, name); }

  /// The same folder under the same path, but with the files that `view` has at its root.
  [[nodiscard]] Folder seen_through(std::shared_ptr<StoreView> view) const;

 private:
  [[nodiscard]] std::string name_in_store(std::string_view name) const;

  std::shared_ptr<StoreView> store_;
  std::string path_;
  std::size_t root_length_ = 0;  // Of the part of `path_` that leads to the view's root.
};

/// Throws `Error::no_such_file`.
[[noreturn]] void fail_no_such_file();

bool is_within_folder(std::string_view name);
/// Returns a name that came from a file. Throws `ErrorKind::corrupt` if it leads out of its folder.
std::string_view name_within_folder(std::string_view name);

/// "c.pt" of "a/b/c.pt".
inline std::string_view file_name(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

/// "a/b" of "a/b/c.pt", and "" of "c.pt".
inline std::string_view folder_name(std::string_view path) {
  return path.substr(0, path.find('/') == std::string_view::npos ? 0 : path.rfind('/'));
}

/// "a/b.c" of "a/b.c.pt". The dot that starts a hidden name starts no extension.
std::string_view without_extension(std::string_view path);

}  // namespace statedict::detail
