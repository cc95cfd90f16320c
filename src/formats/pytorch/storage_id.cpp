#include "formats/pytorch/storage_id.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "formats/pytorch/arguments.hpp"

namespace statedict::detail {
namespace {

// Real ones have a few dozen bytes, and a long one could be named again and again.
constexpr std::size_t kLongestText = 512;

// ('storage', <class 'torch.FloatStorage'>, '0', 'cpu', 6), with ", None" in the legacy format.
std::optional<StorageId> parse_text(std::string_view text) {
  std::array<std::string_view, 4> quoted;
  for (std::string_view& field : quoted) {
    const std::size_t open = text.find('\'');
    const std::size_t close = text.find('\'', open + 1);
    if (close == std::string_view::npos) return std::nullopt;
    field = text.substr(open + 1, close - open - 1);
    text.remove_prefix(close + 1);
  }
  if (quoted[0] != "storage" || !text.starts_with(", ")) return std::nullopt;
  const std::size_t digits = std::min(text.find_first_of(",)", 2), text.size());
  const std::optional<std::uint64_t> size = parse_index(text.substr(2, digits - 2));
  text.remove_prefix(digits);
  if (!size || *size > kLargestCount || (text != ")" && text != ", None)")) return std::nullopt;
  return storage_id(quoted[2], quoted[1], *size);
}

}  // namespace

std::optional<StorageId> storage_id(std::string_view key, std::string_view class_name,
                                    std::uint64_t size) {
  if (key.size() + class_name.size() > kLongestText) return std::nullopt;
  return StorageId{key, class_name, find_storage_type(class_name), size, 0, size};
}

std::optional<StorageId> parse_storage_id(const Value& id) {
  if (const auto* text = id.get<String>()) {
    return text->size() > kLongestText ? std::nullopt : parse_text(*text);
  }
  const auto fields = items_of(&id);
  if (fields.size() != 5 && fields.size() != 6) return std::nullopt;
  const auto* tag = fields[0]->get<String>();
  const auto* type = fields[1]->get<Global>();
  const auto* key = fields[2]->get<String>();
  const std::optional<std::uint64_t> size = as_count(*fields[4]);
  if (tag == nullptr || *tag != std::string_view("storage") || type == nullptr || key == nullptr ||
      !size) {
    return std::nullopt;
  }
  std::optional<StorageId> storage = storage_id(*key, type->name, *size);
  if (!storage || fields.size() == 5 || fields[5]->is<None>()) return storage;

  const auto view = items_of(fields[5]);
  if (view.size() != 3) return std::nullopt;
  const std::optional<std::uint64_t> offset = as_count(*view[1]);
  const std::optional<std::uint64_t> length = as_count(*view[2]);
  if (!offset || !length || !fits_within(*offset, *length, *size)) return std::nullopt;
  storage->view_offset = *offset;
  storage->view_size = *length;
  return storage;
}

}  // namespace statedict::detail
