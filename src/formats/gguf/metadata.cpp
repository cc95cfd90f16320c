#include "formats/gguf/metadata.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/types.hpp"
#include "formats/json_tree.hpp"
#include "io/bytes.hpp"
#include "pickle/literals.hpp"
#include "tensor/dtype.hpp"
#include "transfer/kernels.hpp"
#include "transfer/read.hpp"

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

// False if the value does not suit the type.
bool append_value(std::string& out, const Value& value, std::uint32_t type) {
  if (type == kString && value.is<std::string>()) {
    append_string(out, *value.get<std::string>());
    return true;
  }
  const std::optional<DType> dtype = number_type(type);
  if (!dtype || !is_number(value)) return false;
  const TensorPtr number = as_tensor(value);
  std::string bytes(element_size(*dtype), '\0');
  const Losses losses = convert(read_tensor({}, number, number->dtype).data(), number->dtype,
                                bytes.data(), *dtype, 1);
  out += bytes;
  return losses == Losses{};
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

void set_from_text(TypedItem& item, std::string_view text) {
  const std::uint32_t element =
      item.type == kArray ? little_endian<std::uint32_t>(item.bytes) : item.type;
  item.bytes.clear();
  if (item.type == kString) return append_string(item.bytes, text);
  Tree scratch;
  bool suits = false;
  try {
    const Value& value = *parse_json_tree(text, scratch);
    const auto* list = value.get<Sequence>();
    if (item.type != kArray) {
      suits = append_value(item.bytes, value, element);
    } else if (list != nullptr) {
      append_little_endian(item.bytes, element, std::uint64_t{list->items.size()});
      suits = std::ranges::all_of(
          list->items, [&](const Value* one) { return append_value(item.bytes, *one, element); });
    }
  } catch (const Error&) {
    // The message below says more than the parser's.
  }
  if (suits) return;
  const std::optional<DType> dtype = number_type(element);
  fail(ErrorKind::invalid_argument, "the metadata {} is {}{}, which '{}' is not",
       printable(item.key), item.type == kArray ? "a JSON array of " : "",
       dtype ? to_string(*dtype) : "text", printable(text, 80));
}

}  // namespace statedict::detail::gguf
