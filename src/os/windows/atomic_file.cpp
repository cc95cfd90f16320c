// A file always has a hidden name here. Windows 10 replaces a file that is open in one step, on
// NTFS. Older systems and other file systems refuse that, so there an open file is moved aside
// first.
#include "os/atomic_file.hpp"

#include <atomic>
#include <cstring>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/folders.hpp"
#include "os/locks.hpp"
#include "os/paths.hpp"
#include "os/windows/system.hpp"
// It needs windows.h first.
#include <sddl.h>

namespace statedict::detail {
namespace {

namespace fs = std::filesystem;

File open_for_renaming(const fs::path& path, DWORD flags = 0) {
  return open_shared(path, DELETE, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT | flags);
}

// Each function that renames returns Windows' error code.
DWORD move_to_free_name(const fs::path& from, const fs::path& to) {
  const std::wstring source = long_path(from);
  const std::wstring target = long_path(to);
  return MoveFileExW(source.c_str(), target.c_str(), MOVEFILE_WRITE_THROUGH) != 0 ? 0
                                                                                  : GetLastError();
}

DWORD replace_in_one_step(const fs::path& from, const fs::path& to) {
  // FileRenameInfoEx and its flags, which the headers hide from programs for older systems.
  constexpr int kRenameWithFlags = 22;
  constexpr DWORD kReplaceEvenIfOpen = 1 | 2;
  const File file = open_for_renaming(from);
  if (!file.is_open()) return GetLastError();
  const std::wstring name = long_path(to);
  const std::size_t name_bytes = name.size() * sizeof(wchar_t);
  std::vector<FILE_RENAME_INFO> request(name_bytes / sizeof(FILE_RENAME_INFO) + 2);
  auto* const bytes = reinterpret_cast<std::byte*>(request.data());
  std::memcpy(bytes, &kReplaceEvenIfOpen, sizeof kReplaceEvenIfOpen);
  request[0].FileNameLength = static_cast<DWORD>(name_bytes);
  std::memcpy(bytes + offsetof(FILE_RENAME_INFO, FileName), name.data(), name_bytes);
  const auto size = static_cast<DWORD>(request.size() * sizeof(FILE_RENAME_INFO));
  const auto kind = static_cast<FILE_INFO_BY_HANDLE_CLASS>(kRenameWithFlags);
  return SetFileInformationByHandle(handle_of(file), kind, bytes, size) != 0 ? 0 : GetLastError();
}

// Returns the file's new name, or nothing.
fs::path move_aside(const fs::path& path) {
  static std::atomic<unsigned> count = 0;
  while (true) {
    fs::path aside =
        path.parent_path() / fmt::format(".statedict-old-{}-{}", GetCurrentProcessId(), count++);
    const DWORD code = move_to_free_name(path, aside);
    if (code == 0) return aside;
    if (code != ERROR_ALREADY_EXISTS && code != ERROR_FILE_EXISTS) return {};
  }
}

// Unlike DeleteFile, this also takes a file that is mapped.
void delete_once_closed(const fs::path& path) {
  open_for_renaming(path, FILE_FLAG_DELETE_ON_CLOSE);
}

DWORD replace_file(const fs::path& from, const fs::path& to) {
  if (replace_in_one_step(from, to) == 0 || try_rename(from, to)) return 0;
  if (const DWORD code = GetLastError(); code != ERROR_ACCESS_DENIED) return code;
  const DWORD attributes = GetFileAttributesW(long_path(to).c_str());
  if ((attributes & (FILE_ATTRIBUTE_READONLY | FILE_ATTRIBUTE_DIRECTORY)) != 0)
    return ERROR_ACCESS_DENIED;
  const fs::path aside = move_aside(to);
  if (aside.empty()) return ERROR_SHARING_VIOLATION;
  const DWORD code = move_to_free_name(from, to);
  code == 0 ? delete_once_closed(aside) : static_cast<void>(move_to_free_name(aside, to));
  return code;
}

// A virus scanner or an indexer holds a new file for a moment.
DWORD rename_patiently(const fs::path& from, const fs::path& to, bool overwrite) {
  constexpr DWORD kLongestPause = 512;  // In milliseconds.
  for (DWORD pause = 1;; pause *= 2) {
    const DWORD code = overwrite ? replace_file(from, to) : move_to_free_name(from, to);
    if ((code != ERROR_SHARING_VIOLATION && code != ERROR_ACCESS_DENIED) || pause > kLongestPause)
      return code;
    Sleep(pause);
  }
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& folder, HiddenNames names, bool is_private, bool durable)
    : names_(std::move(names)), durable_(durable) {
  SECURITY_ATTRIBUTES security{sizeof(SECURITY_ATTRIBUTES), nullptr, FALSE};
  constexpr const wchar_t* kOnlyItsOwner = L"D:P(A;;FA;;;OW)";
  if (is_private &&
      ConvertStringSecurityDescriptorToSecurityDescriptorW(
          kOnlyItsOwner, SDDL_REVISION_1, &security.lpSecurityDescriptor, nullptr) == 0)
    fail_windows("cannot describe a private file");
  const std::unique_ptr<void, decltype(&LocalFree)> owner(security.lpSecurityDescriptor, LocalFree);
  for (unsigned attempt = 0, denied = 0; hidden_.empty(); ++attempt) {
    const fs::path name = names_(attempt);
    File file = open_shared(name, GENERIC_READ | GENERIC_WRITE | WRITE_DAC, CREATE_NEW,
                            FILE_FLAG_OVERLAPPED, &security);
    if (!file.is_open()) {
      const DWORD code = GetLastError();
      // A name is also denied while its file is being deleted.
      if (code == ERROR_FILE_EXISTS || (code == ERROR_ACCESS_DENIED && ++denied < 4)) continue;
      fail_windows("cannot create a file in " + printable(path_text(folder)), code);
    }
    file_ = std::move(file);
    lock(file_);
    // Until it was locked, another save could take it for abandoned.
    if (is_named(file_, name)) hidden_ = name;
  }
}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  file_.write(offset, bytes);
}

void AtomicFile::finish() const {
  if (durable_) file_.sync();
}

const fs::path& AtomicFile::give_name() { return hidden_; }

void AtomicFile::commit(const fs::path& path, bool overwrite) {
  const DWORD code = rename_patiently(hidden_, path, overwrite);
  if (code == ERROR_ALREADY_EXISTS || code == ERROR_FILE_EXISTS) fail_exists(path);
  if (code == ERROR_SHARING_VIOLATION) {
    fail(ErrorKind::io,
         "cannot move the new file into place: another program has the old one open; close it "
         "there, or save under another name");
  }
  if (code != 0) fail_windows("cannot move the new file into place", code);
  hidden_.clear();
  unlock(file_);
  file_ = File();
}

void expect_replaceable(const fs::path& path, bool may_be_folder) {
  const std::optional<FileStatus> old = status_of(path);
  if (old && old->kind == FileStatus::Kind::other) fail_irreplaceable(path, "a device or a pipe");
  if (old && old->kind == FileStatus::Kind::folder && !may_be_folder)
    fail_irreplaceable(path, "a folder");
}

bool link_over(const fs::path& from, const fs::path& to, const fs::path& hidden) {
  if (CreateHardLinkW(long_path(hidden).c_str(), long_path(from).c_str(), nullptr) == 0)
    return false;
  if (rename_patiently(hidden, to, true) == 0) return true;
  remove_file(hidden);
  return false;
}

// The name of a file that is open would stay taken until its last reader had closed it.
// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory for a path.
void remove_file(const fs::path& path) noexcept {
  if (!open_for_renaming(path).is_open()) return;  // It is absent, or a folder.
  const fs::path aside = move_aside(path);
  delete_once_closed(aside.empty() ? path : aside);
}

// Not every file system can flush a folder, and NTFS writes names to its journal in order anyway.
void sync_folder(const fs::path& folder) {
  const File opened = open_shared(folder, GENERIC_WRITE, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
  if (opened.is_open()) FlushFileBuffers(handle_of(opened));
}

}  // namespace statedict::detail
