// Reads one tensor of a file, without a model.

#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "base/text.hpp"
#include "statedict/store.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace {

using detail::count_text;
using detail::fail;
using detail::Internal;
using detail::list_text;
using detail::nearest_name;
using detail::printable;

Tensor read_entry(const Checkpoint& file, const Entry& entry) {
  try {
    return entry.read();
  } catch (const Error& error) {
    detail::rethrow_in(Internal::subtree(file).description(), error);
  }
}

std::string tensors_text(const Checkpoint& file) {
  std::vector<std::string> names;
  for (const Entry& entry : file.entries()) names.push_back(entry.name());
  return count_text(names.size(), "tensor") + (names.empty() ? "" : ": " + list_text(names));
}

Tensor only_tensor(const Checkpoint& file) {
  if (file.entries().size() == 1) return read_entry(file, file.entries()[0]);
  fail(ErrorKind::not_found, "{} holds {}; name the one to load",
       Internal::subtree(file).description(), tensors_text(file));
}

Tensor named_tensor(const Checkpoint& file, std::string_view name) {
  for (const Entry& entry : file.entries()) {
    if (entry.name() == name) return read_entry(file, entry);
  }
  // The stored parts of a sparse or quantized tensor are no entries.
  if (file.contains(name) && file[name].kind() == Checkpoint::Kind::tensor) {
    return file[name].as<Tensor>();
  }
  std::vector<std::string_view> names;
  for (const Entry& entry : file.entries()) names.emplace_back(entry.name());
  const std::optional<std::string_view> nearest = nearest_name(name, names);
  fail(ErrorKind::not_found, "{} has no tensor {}{} It holds {}",
       Internal::subtree(file).description(), printable(name),
       nearest ? "; did you mean " + printable(*nearest) + "?" : ".", tensors_text(file));
}

}  // namespace

Tensor load_tensor(const std::filesystem::path& path) { return only_tensor(open(path)); }
Tensor load_tensor(const StorePath& place) { return only_tensor(open(place)); }

Tensor load_tensor(const std::filesystem::path& path, std::string_view name) {
  return named_tensor(open(path), name);
}

Tensor load_tensor(const StorePath& place, std::string_view name) {
  return named_tensor(open(place), name);
}

}  // namespace statedict
