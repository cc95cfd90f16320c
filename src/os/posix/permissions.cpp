#include "os/permissions.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#include <sys/acl.h>
#else
#include <sys/xattr.h>
#endif

#include <cerrno>
#include <cstring>
#include <vector>

#include "base/text.hpp"

namespace statedict::detail {
namespace {

constexpr auto kSameOwner = static_cast<uid_t>(-1);
constexpr auto kSameGroup = static_cast<gid_t>(-1);

#ifdef __APPLE__

// False if there may be an ACL that cannot be read.
bool read_acl(const std::filesystem::path& path, std::string& text) {
  acl_t acl = acl_get_file(path.c_str(), ACL_TYPE_EXTENDED);
  if (acl == nullptr) return errno == ENOENT || errno == EOPNOTSUPP || errno == ENOTSUP;
  char* const spelled = acl_to_text(acl, nullptr);
  acl_free(acl);
  if (spelled == nullptr) return false;
  text = spelled;
  acl_free(spelled);
  return true;
}

// Empty text removes the file's ACL.
bool write_acl(int descriptor, const std::string& text) {
  acl_t acl = text.empty() ? acl_init(0) : acl_from_text(text.c_str());
  if (acl == nullptr) return false;
  const bool written = acl_set_fd_np(descriptor, acl, ACL_TYPE_EXTENDED) == 0;
  acl_free(acl);
  return written;
}

// An entry may deny anything.
std::uint32_t least_acl_rights(const std::string& acl) { return acl.empty() ? 7 : 0; }

#else

constexpr const char* kAclAttribute = "system.posix_acl_access";

// False if there may be an ACL that cannot be read.
bool read_acl(const std::filesystem::path& path, std::string& acl) {
  const ssize_t size = getxattr(path.c_str(), kAclAttribute, nullptr, 0);
  if (size <= 0) return true;
  acl.resize(static_cast<std::size_t>(size));
  if (getxattr(path.c_str(), kAclAttribute, acl.data(), acl.size()) == size) return true;
  acl.clear();
  return false;
}

// An empty one removes the file's ACL.
bool write_acl(int descriptor, const std::string& acl) {
  return (acl.empty() ? fremovexattr(descriptor, kAclAttribute)
                      : fsetxattr(descriptor, kAclAttribute, acl.data(), acl.size(), 0)) == 0;
}

std::uint32_t least_acl_rights(const std::string& acl) {
  // An ACL is a version number, and then entries of a tag, rights and an id.
  constexpr std::size_t kVersionBytes = 4;
  constexpr std::size_t kEntryBytes = 8;
  constexpr std::uint16_t kOwnerTag = 1;
  std::uint32_t least = 7;
  for (std::size_t at = kVersionBytes; at + kEntryBytes <= acl.size(); at += kEntryBytes) {
    std::uint16_t tag_and_rights[2];
    std::memcpy(tag_and_rights, acl.data() + at, sizeof tag_and_rights);
    if (tag_and_rights[0] != kOwnerTag) least &= tag_and_rights[1];
  }
  return least;
}

#endif

// The rights that every user but the owner has at least. A file that loses its group or its ACL
// sorts users into other classes, so it may grant no more than these.
std::uint32_t least_rights(const Permissions& old) {
  return old.mode >> 3 & old.mode & least_acl_rights(old.acl);
}

}  // namespace

std::optional<Permissions> permissions_of(const std::filesystem::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  Permissions found{status.st_uid, status.st_gid, status.st_mode & 0777U, {}};
  if (!read_acl(path, found.acl)) found.mode &= 0700;  // It might deny anybody.
  return found;
}

std::string inherit_permissions(const File& file, const Permissions& old) {
  const int descriptor = file.descriptor();
  struct stat now {};
  fstat(descriptor, &now);
  const bool has_group = now.st_gid == old.group || fchown(descriptor, kSameOwner, old.group) == 0;

  // The folder's default ACL may have given the new file entries that the old one lacked.
  write_acl(descriptor, {});
  const bool has_acl = old.acl.empty() || (has_group && write_acl(descriptor, old.acl));
  const std::uint32_t mode =
      has_group && has_acl ? old.mode : (old.mode & 0700) | least_rights(old) * 011;
  fchmod(descriptor, mode);
  // The owner comes last, since only the owner may do the above.
  const bool has_owner = now.st_uid == old.owner || fchown(descriptor, old.owner, kSameGroup) == 0;

  fstat(descriptor, &now);
  std::vector<std::string> changes;
  if (!has_owner) changes.push_back(fmt::format("owner {} is now {}", old.owner, now.st_uid));
  if (!has_group) changes.push_back(fmt::format("group {} is now {}", old.group, now.st_gid));
  if (!has_acl) changes.emplace_back("the ACL is gone");
  if ((now.st_mode & 0777U) != old.mode) {
    changes.push_back(fmt::format("mode {:03o} is now {:03o}", old.mode, now.st_mode & 0777));
  }
  if (changes.empty()) return {};
  return "the old file's permissions could not all be kept: " + list_text(changes);
}

}  // namespace statedict::detail
