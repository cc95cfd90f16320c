#include "io/store.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"

namespace statedict::detail {

FileKind Folder::kind_of(std::string_view name) const {
  const std::lock_guard lock(store_->mutex_);
  return store_->kind_of(name_in_store(name));
}

bool Folder::has(std::string_view name) const { return kind_of(name) != FileKind::absent; }

bool Folder::has_folder(std::string_view name) const { return kind_of(name) == FileKind::folder; }

bool Folder::is_being_replaced(std::string_view name) const {
  const std::lock_guard lock(store_->mutex_);
  return store_->is_being_replaced(name_in_store(name));
}

void Folder::expect(std::span<const std::string_view> names) const {
  std::vector<std::string> paths;
  for (const std::string_view name : names) {
    if (is_within_folder(name)) paths.push_back(name_in_store(name));
  }
  const std::lock_guard lock(store_->mutex_);
  store_->expect(paths);
}

SourcePtr Folder::open(std::string_view name) const {
  const std::lock_guard lock(store_->mutex_);
  return store_->open(name_in_store(name));
}

Folder Folder::folder(std::string_view name) const {
  Folder inner = *this;
  inner.path_ = path_of(name);
  return inner;
}

Folder Folder::seen_through(std::shared_ptr<StoreView> view) const {
  Folder seen(std::move(view), path_);
  seen.root_length_ = path_.size();
  return seen;
}

std::string Folder::name_in_store(std::string_view name) const {
  std::string path = path_of(name);
  if (root_length_ > 0) path.erase(0, path.find_first_not_of('/', root_length_));
  return path;
}

std::string Folder::location(std::string_view name) const {
  const std::lock_guard lock(store_->mutex_);
  return store_->location(name_in_store(name));
}

std::string Folder::identity(std::string_view name) const {
  std::string path = name_in_store(name);
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  const std::lock_guard lock(store_->mutex_);
  return store_->identity(path);
}

bool Folder::is_same_place(const Folder& other, std::string_view name,
                           std::string_view other_name) const {
  const std::string own = identity(name);
  return !own.empty() && own == other.identity(other_name);
}

bool Folder::can_be_listed() const {
  const std::lock_guard lock(store_->mutex_);
  return store_->can_list(name_in_store({}));
}

std::vector<std::string> Folder::list() const {
  const std::lock_guard lock(store_->mutex_);
  std::vector<std::string> names = store_->list(name_in_store({}));
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  std::ranges::sort(names);
  return names;
}

std::string Folder::joined(std::string_view folder, std::string_view name) {
  const bool needs_slash = !folder.empty() && !folder.ends_with('/') && !name.empty();
  return std::string(folder).append(needs_slash ? "/" : "").append(name);
}

void fail_no_such_file() { throw Error::no_such_file("there is no such file"); }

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
