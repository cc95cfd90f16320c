// Here `Permissions::acl` is a security descriptor, and only its list of rights carries over. A
// mode that leaves nothing to others stands for old files whose lists differed.
#include "os/permissions.hpp"

#include "os/windows/system.hpp"

namespace statedict::detail {

std::optional<Permissions> permissions_of(const std::filesystem::path& path) {
  const std::optional<FileStatus> status = status_of(path);
  if (!status || status->kind != FileStatus::Kind::regular) return std::nullopt;
  const std::wstring name = long_path(path);
  DWORD size = 0;
  GetFileSecurityW(name.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  if (size == 0 && GetLastError() != ERROR_ACCESS_DENIED) return std::nullopt;  // FAT has none.
  Permissions found{0, 0, 0777, std::string(size, '\0')};
  if (GetFileSecurityW(name.c_str(), DACL_SECURITY_INFORMATION, found.acl.data(), size, &size) == 0)
    found.mode = 0700;
  return found;
}

std::string inherit_permissions(const File& file, const Permissions& old) {
  std::string descriptor = old.acl;
  if (old.mode == 0777 &&
      SetKernelObjectSecurity(handle_of(file), DACL_SECURITY_INFORMATION, descriptor.data()) != 0)
    return {};
  return "the old file's permissions could not be kept: only its owner may use the new one";
}

}  // namespace statedict::detail
