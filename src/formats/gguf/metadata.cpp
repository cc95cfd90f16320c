#include "formats/gguf/metadata.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/types.hpp"
#include "io/bytes.hpp"
#include "pickle/literals.hpp"
#include "tensor/dtype.hpp"
#include "transfer/kernels.hpp"

namespace statedict::detail::gguf {
namespace {

std::string_view take(std::string_view& bytes, std::size_t count) {
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

const Value* take_value(std::string_view& bytes, std::uint32_t type, Tree& tree) {
  if (const std::optional<DType> dtype = number_type(type)) {
    std::string number(take(bytes, element_size(*dtype)));
    if (dtype == DType::bool_) return tree.add(number[0] != 0);
    if (dtype == DType::uint64) return tree.add(binary_integer(number + '\0'));
    const auto widened = [&](auto wide) {
      convert(number.data(), *dtype, &wide, dtype_of<decltype(wide)>, 1);
      return tree.add(wide);
    };
    return is_floating(*dtype) ? widened(double{}) : widened(std::int64_t{});
  }
  const auto inner = type == kArray ? little_endian<std::uint32_t>(take(bytes, 4)) : 0;
  const auto length = little_endian<std::uint64_t>(take(bytes, 8));
  if (type == kString) return tree.add(std::string(take(bytes, length)));
  Sequence list{.items = std::vector<const Value*>(length)};
  for (const Value*& item : list.items) item = take_value(bytes, inner, tree);
  return tree.add(std::move(list));
}

}  // namespace

const Value* decode(const TypedItem& item, Tree& tree) {
  std::string_view bytes = item.bytes;
  return take_value(bytes, item.type, tree);
}

const TypedItem* find(std::span<const TypedItem> items, std::string_view key) {
  const auto found = std::ranges::find(items, key, &TypedItem::key);
  return found != items.end() ? &*found : nullptr;
}

std::optional<std::int64_t> integer_at(std::span<const TypedItem> items, std::string_view key) {
  const TypedItem* const item = find(items, key);
  if (item == nullptr) return std::nullopt;
  Tree scratch;
  const auto* number =
      number_type(item->type) ? decode(*item, scratch)->get<std::int64_t>() : nullptr;
  if (number == nullptr) fail(ErrorKind::corrupt, "its {} is no integer", key);
  return *number;
}

std::uint64_t alignment_of(std::span<const TypedItem> items) {
  const std::int64_t alignment = integer_at(items, kAlignmentKey).value_or(kDefaultAlignment);
  if (alignment < 1 || !std::in_range<std::uint32_t>(alignment)) {
    fail(ErrorKind::corrupt, "its {} is {}", kAlignmentKey, alignment);
  }
  return alignment;
}

void append_string(std::string& out, std::string_view text) {
  append_little_endian(out, std::uint64_t{text.size()});
  out += text;
}

}  // namespace statedict::detail::gguf
