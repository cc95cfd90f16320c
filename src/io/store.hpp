// Where the files of a checkpoint lie: a local folder or an archive. Formats ask a store for named
// files, and so work in every one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/source.hpp"

namespace statedict::detail {

/// Names are relative to the store's root, with a slash between folders. One thread uses a store,
/// and the sources that it gives out do not need it.
class Store {
 public:
  enum class Kind { absent, file, folder };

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

 protected:
  ~Store() = default;
};

/// One folder of a store, which must outlive it.
class Folder {
 public:
  explicit Folder(Store& store, std::string path = {}) : store_(&store), path_(std::move(path)) {}

  [[nodiscard]] Store::Kind kind_of(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] bool has_folder(std::string_view name) const;
  [[nodiscard]] bool is_being_replaced(std::string_view name) const;
  void expect(std::span<const std::string_view> names) const;
  [[nodiscard]] SourcePtr open(std::string_view name) const;
  [[nodiscard]] Folder folder(std::string_view name) const;

  [[nodiscard]] bool can_be_listed() const { return store_->can_list(path_); }
  /// The names that are not hidden, sorted. Hidden ones include the "._" twins that macOS leaves.
  [[nodiscard]] std::vector<std::string> list() const;

  /// "`folder`/`name`", or the one that isn't empty.
  static std::string joined(std::string_view folder, std::string_view name);

  /// From the store's root.
  [[nodiscard]] std::string path_of(std::string_view name) const { return joined(path_, name); }

 private:
  Store* store_;
  std::string path_;
};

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
