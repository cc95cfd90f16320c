#include "io/archive_store.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"

namespace statedict::detail {

std::optional<std::string> normal_member_name(std::string_view name) {
  std::string normal;
  while (!name.empty()) {
    const std::string_view segment = name.substr(0, name.find('/'));
    name.remove_prefix(std::min(segment.size() + 1, name.size()));
    if (segment == "..") {
      if (normal.empty()) return std::nullopt;
      normal.resize(folder_name(normal).size());
    } else if (!segment.empty() && segment != ".") {
      (normal += normal.empty() ? "" : "/") += segment;
    }
  }
  return normal;
}

ArchiveStore::ArchiveStore(std::string location, const std::vector<std::string_view>& names,
                           OpenMember open_member)
    : location_(std::move(location)), open_member_(std::move(open_member)) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (const auto name = normal_member_name(names[i])) positions_[*name] = i;
  }
}

FileKind ArchiveStore::kind_of(const std::string& name) {
  const std::string normal = normal_member_name(name).value_or("..");
  if (positions_.contains(normal)) return Kind::file;
  const auto below = positions_.lower_bound(normal + '/');
  const bool has_files = below != positions_.end() && below->first.starts_with(normal + '/');
  return has_files || normal.empty() ? Kind::folder : Kind::absent;
}

SourcePtr ArchiveStore::open(const std::string& name) {
  const auto found = positions_.find(normal_member_name(name).value_or(".."));
  if (found == positions_.end()) throw Error::no_such_file("the archive has no such file");
  return open_member_(found->second);
}

std::vector<std::string> ArchiveStore::list(const std::string& folder) {
  const std::string prefix = folder.empty() ? "" : folder + '/';
  std::vector<std::string> names;
  auto next = positions_.lower_bound(prefix);
  while (next != positions_.end() && next->first.starts_with(prefix)) {
    const std::size_t slash = next->first.find('/', prefix.size());
    names.push_back(next->first.substr(prefix.size(), slash - prefix.size()));
    // '0' follows '/' in ASCII, so this skips all that lies in a subfolder.
    next = slash == std::string::npos ? std::next(next)
                                      : positions_.lower_bound(prefix + names.back() + '0');
  }
  return names;
}

std::string ArchiveStore::identity(const std::string& name) {
  return fmt::format("archive {} {}", static_cast<const void*>(this), name);
}

std::vector<std::string> ArchiveStore::folders() const {
  std::set<std::string_view> distinct;
  for (const auto& [name, position] : positions_) distinct.insert(folder_name(name));
  return {distinct.begin(), distinct.end()};
}

}  // namespace statedict::detail
