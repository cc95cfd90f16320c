#include "os/permissions.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "base/text.hpp"

namespace statedict::detail {
namespace {

constexpr const char* kAclAttribute = "system.posix_acl_access";
constexpr auto kSameOwner = static_cast<uid_t>(-1);
constexpr auto kSameGroup = static_cast<gid_t>(-1);

// The rights that every user but the owner has at least. A file that loses its group or its ACL
// sorts users into other classes, so it may grant no more than these.
std::uint32_t least_rights(const Permissions& old) {
  // An ACL is a version number, and then entries of a tag, rights and an id.
  constexpr std::size_t kVersionBytes = 4;
  constexpr std::size_t kEntryBytes = 8;
  constexpr std::uint16_t kOwnerTag = 1;
  std::uint32_t least = old.mode >> 3 & old.mode & 7;
  for (std::size_t at = kVersionBytes; at + kEntryBytes <= old.acl.size(); at += kEntryBytes) {
    std::uint16_t tag_and_rights[2];
    std::memcpy(tag_and_rights, old.acl.data() + at, sizeof tag_and_rights);
    if (tag_and_rights[0] != kOwnerTag) least &= tag_and_rights[1];
  }
  return least;
}

}  // namespace

std::optional<Permissions> permissions_of(const std::filesystem::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  Permissions found{status.st_uid, status.st_gid, status.st_mode & 0777, {}};
  if (const ssize_t size = getxattr(path.c_str(), kAclAttribute, nullptr, 0); size > 0) {
    found.acl.resize(static_cast<std::size_t>(size));
    // An ACL that cannot be read might deny anybody.
    if (getxattr(path.c_str(), kAclAttribute, found.acl.data(), found.acl.size()) != size) {
      found.acl.clear();
      found.mode &= 0700;
    }
  }
  return found;
}

std::string inherit_permissions(const File& file, const Permissions& old) {
  const int descriptor = file.descriptor();
  struct stat now {};
  fstat(descriptor, &now);
  const bool has_group = now.st_gid == old.group || fchown(descriptor, kSameOwner, old.group) == 0;

  // The folder's default ACL may have given the new file entries that the old one lacked.
  fremovexattr(descriptor, kAclAttribute);
  const bool has_acl =
      old.acl.empty() ||
      (has_group && fsetxattr(descriptor, kAclAttribute, old.acl.data(), old.acl.size(), 0) == 0);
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
  if ((now.st_mode & 0777) != old.mode) {
    changes.push_back(fmt::format("mode {:03o} is now {:03o}", old.mode, now.st_mode & 0777));
  }
  if (changes.empty()) return {};
  return "the old file's permissions could not all be kept: " + list_text(changes);
}

}  // namespace statedict::detail
