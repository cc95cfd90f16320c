// A folder of this machine as a store. Another process may save to it at any time, so the store
// can remember what it has answered, and tell afterwards whether that was one state of the folder.
#pragma once

#include <filesystem>
#include <map>

#include "io/store.hpp"
#include "os/file.hpp"

namespace statedict::detail {

/// Symbolic links are followed, because Hugging Face's cache is made of them.
class LocalStore final : public StoreView {
 public:
  /// An empty `root` is the working directory.
  explicit LocalStore(std::filesystem::path root, bool watches = false)
      : root_(std::move(root)), watches_(watches) {}

  Kind kind_of(const std::string& name) override;
  SourcePtr open(const std::string& name) override;
  std::vector<std::string> list(const std::string& folder) override;
  bool is_being_replaced(const std::string& name) override;
  [[nodiscard]] std::string location(const std::string& name) const override;
  std::string identity(const std::string& name) override;

  /// Forgets its answers and lets go of the files. From now on it is proof against a change of the
  /// working directory. No other thread may use it meanwhile.
  void stop_watching();

  /// Whether the files that it opened belong together: there is only one, or none was replaced.
  [[nodiscard]] bool opened_one_version() const;

  /// Whether it would now answer anything differently. An error may then have come from a save.
  [[nodiscard]] bool has_changed() const;

 private:
  struct Opened {
    std::filesystem::path path;
    FileId id;
    SourcePtr source;  // Keeps the id from being given to another file.
  };

  [[nodiscard]] std::filesystem::path path_of(const std::string& name) const;
  [[nodiscard]] bool was_a_file_replaced() const;
  std::optional<FileStatus> look_at(const std::filesystem::path& path);

  std::filesystem::path root_;
  bool watches_;
  std::vector<Opened> opened_;
  std::vector<std::pair<std::filesystem::path, std::optional<FileId>>> seen_;
  std::map<std::filesystem::path, std::vector<std::string>> listings_;
};

inline Folder local_folder(std::filesystem::path path) {
  return Folder(std::make_shared<LocalStore>(std::move(path)));
}

/// What the hidden files of saves to the name `file` start with. It is short, so that it fits
/// wherever the name does.
std::string hidden_stem(std::string_view file);

/// The lock that a save to `path` holds while it commits.
std::filesystem::path commit_lock_of(const std::filesystem::path& path);

/// "s3" of "s3://bucket/key". Empty for a path that is no URL.
std::string_view url_scheme(std::string_view path);

/// A path or a URL for messages: printable, and without a password or a query, which may be signed.
std::string shown_path(std::string_view path);

/// Throws `ErrorKind::invalid_argument` for a URL whose password would be taken for a host, a
/// bucket or a path, and so be sent and shown.
void expect_no_stray_user(std::string_view url);

/// Throws `ErrorKind::unsupported` for a URL, which the file system would take for a folder called
/// "scheme:".
void expect_local(std::string_view path);

}  // namespace statedict::detail
