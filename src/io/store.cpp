#include "io/store.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"

namespace statedict::detail {

Store::Kind Folder::kind_of(std::string_view name) const { return store_->kind_of(path_of(name)); }

bool Folder::has(std::string_view name) const { return kind_of(name) != Store::Kind::absent; }

bool Folder::has_folder(std::string_view name) const {
  return kind_of(name) == Store::Kind::folder;
}

bool Folder::is_being_replaced(std::string_view name) const {
  return store_->is_being_replaced(path_of(name));
}

void Folder::expect(std::span<const std::string_view> names) const {
  std::vector<std::string> paths;
  for (const std::string_view name : names) {
    if (is_within_folder(name)) paths.push_back(path_of(name));
  }
  store_->expect(paths);
}

SourcePtr Folder::open(std::string_view name) const { return store_->open(path_of(name)); }

Folder Folder::folder(std::string_view name) const { return Folder(*store_, path_of(name)); }

std::vector<std::string> Folder::list() const {
  std::vector<std::string> names = store_->list(path_);
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  std::ranges::sort(names);
  return names;
}

std::string Folder::joined(std::string_view folder, std::string_view name) {
  const bool needs_slash = !folder.empty() && !folder.ends_with('/') && !name.empty();
  return std::string(folder).append(needs_slash ? "/" : "").append(name);
}

bool is_within_folder(std::string_view name) {
  return !name.empty() && !name.starts_with('/') && name.find('\0') == std::string_view::npos &&
         name.find_first_of(kOtherPathSyntax) == std::string_view::npos &&
         fmt::format("/{}/", name).find("/../") == std::string::npos;
}

std::string_view name_within_folder(std::string_view name) {
  if (!is_within_folder(name)) {
    fail(ErrorKind::corrupt, "the index names the shard '{}', which is outside its folder",
         printable(name));
  }
  return name;
}

std::string_view without_extension(std::string_view path) {
  const std::string_view name = file_name(path);
  const std::size_t dot = name.rfind('.');
  if (dot != std::string_view::npos && dot > 0) path.remove_suffix(name.size() - dot);
  return path;
}

}  // namespace statedict::detail
